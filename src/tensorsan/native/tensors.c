#include "tensors.h"

#define INLINE_DIMS 5 /* c10::impl::SizesAndStrides keeps more on the heap. */

TorchLayout torch_layout;

TensorKind tensor_read_with_keys(const TensorImpl *tensor, View *view, uint64_t required, uint64_t allowed) {
  uint64_t keys = tensor ? FIELD_AT(uint64_t, tensor, tensor_keys) : 0;
  if (!keys) return TENSOR_UNDEFINED;
  if ((keys & required) != required || keys & ~allowed) return TENSOR_OTHER;
  const void *storage = tensor_storage(tensor);
  uint16_t dtype = FIELD_AT(uint16_t, tensor, tensor_dtype);
  if (!storage || dtype >= COUNT(torch_layout.dtypes) || !(view->dtype = torch_layout.dtypes[dtype]))
    return TENSOR_OTHER;

  const int64_t *header = &FIELD_AT(int64_t, tensor, tensor_sizes);
  int64_t ndim = header[0], itemsize = view->dtype->itemsize;
  const int64_t *sizes = ndim <= INLINE_DIMS ? header + 1 : (const int64_t *)header[1];
  const int64_t *strides = sizes + GREATER(ndim, INLINE_DIMS);
  view->ndim = 0;
  for (int64_t d = 0; d < ndim; d++) {
    if (ndim > MAX_DIMS && sizes[d] == 1) continue;
    if (view->ndim == MAX_DIMS) return TENSOR_OTHER;
    view->sizes[view->ndim] = sizes[d];
    view->strides[view->ndim++] = (int64_t)((uint64_t)strides[d] * (uint64_t)itemsize);
  }
  view->base = *storage_data(storage);
  view->storage_bytes = FIELD_AT(size_t, storage, storage_bytes);
  view->data = (char *)((uintptr_t)view->base + FIELD_AT(uint64_t, tensor, tensor_offset) * (uint64_t)itemsize);
  return TENSOR_PLAIN;
}
