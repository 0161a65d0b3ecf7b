/* undeclared-mutation of a tensor that autograd has saved.
 *
 * A saved view gets a baseline (is "sealed") only once something that autograd cannot see is about to get at it. A
 * change becomes a finding only when a step of backward unpacks that view and is affected: see step.h. */
#pragma once

#include "tensors.h"
#include "threads.h"

bool saved_install(void);
void saved_after_fork(void);

/* Whether any saved tensor is within NumPy's reach. */
extern atomic_bool saved_shared_with_numpy;

/* Seals the saved views in the storage of `view`. Returns whether there are any. */
bool saved_seal(const View *view);
/* The same, if a write to `tensor` would not reach their version counters, as with `.data`. */
bool saved_seal_if_hidden(const TensorImpl *tensor, const View *view);
/* Whether that would seal anything that is not known to have changed. */
bool saved_is_hidden_from(const TensorImpl *tensor, const View *view);
/* For a storage on a device that is freed. */
void saved_forget(const void *storage);
/* Notes `site` as the culprit for each of them that has changed since it was sealed. */
void saved_recheck(const View *view, const Site *site, const char *writer);
