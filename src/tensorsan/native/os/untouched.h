/* Which pages the process has never touched, so that filling a large block can wait until it is used.
 * Each function returns false if the kernel does not tell. */
#pragma once

#include "base/view.h"

typedef void (*SpanVisitor)(Span span, void *context);
typedef bool (*PageTest)(Span page, void *context);

/* Visits the parts of `span` that lie in pages which have been touched. `*is_all` tells whether that is all of it. */
bool untouched_visit_others(Span span, SpanVisitor visit, void *context, bool *is_all);
/* Has `fill` write to each untouched page inside `span` that is `wanted`. With huge pages that makes its neighbours
 * count as touched, so those inside `around` are filled too. Nothing else may write to either span meanwhile. */
bool untouched_fill(Span span, Span around, PageTest wanted, SpanVisitor fill, void *context);
