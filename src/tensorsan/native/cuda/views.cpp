// The core's layout arithmetic is in another library, so it is reached through the table.
#include "state.h"

using tensorsan::core;

int64_t view_numel(const View* view) { return core->view_numel(view); }
Span view_span(const View* view) { return core->view_span(view); }
bool view_is_contiguous(const View* view) { return core->view_is_contiguous(view); }
bool view_is_solid(const View* view) { return core->view_is_solid(view); }
bool view_equal(const View* a, const View* b) { return core->view_equal(a, b); }
uint64_t view_layout_hash(const View* view) { return core->view_layout_hash(view); }
