// One piece of foreign work for a GPU: a kernel, a copy or a graph.
#pragma once

#include <cstring>
#include <functional>

#include "streams.h"

namespace tensorsan {

struct Parameter {
  size_t offset, size;
};

// An address that the work is given.
struct Pointer {
  enum Route {
    kParameter,
    kField,  // Of a small struct.
    kSlot,   // Of a large struct, in which unused slots hold whatever was on the stack.
    kTable,  // In device memory that a parameter points to.
  };

  Address address;
  Route route;
  int parameter;
  size_t offset;  // In `Launch::packed`.
  BlockPtr block = nullptr;
  // Known in advance for a copy. For a kernel, `writes` is measured.
  size_t bytes = 0;
  bool writes = false;
  bool on_host = false;           // In pageable memory.
  std::optional<View> view = {};  // That it stands for, if that is known.

  // Where a kernel's writes lie, to the nearest `grain` bytes, and the longest run of them. 0 if not measured.
  Range written = {}, changed = {};
  size_t grain = 0;

  bool is_live() const { return block && block->live(); }
  const DType* dtype() const { return view ? view->dtype : block ? block->whole.dtype : nullptr; }
  // Whether the work is sure to be meant for this block.
  bool is_certain() const { return is_live() && route != kSlot && route != kTable && block->data.holds(address); }
};

struct Launch {
  enum Kind { kKernel, kCopy, kGraph };

  Kind kind;
  const char* name;
  int device;
  Handle stream;
  const void* caller;  // The code that asked for it.

  Handle function = nullptr;
  Dim3 grid = {}, block = {};
  size_t shared_bytes = 0;
  bool through_runtime = false;
  bool ordinary = true;  // It has no attributes, and is not cooperative.
  std::vector<Parameter> parameters = {};
  std::vector<char> packed = {};  // The parameters' values.
  std::vector<Pointer> pointers = {};

  // The value of a parameter of up to eight bytes, or of a part of a larger one.
  template <class T>
  T value_at(size_t offset) const {
    T value;
    memcpy(&value, &packed[offset], sizeof value);
    return value;
  }
};

// Calls `perform` between the checks, unless that would end the context, and returns its status.
Status watch_launch(Launch& launch, const std::function<Status()>& perform);

// For work of which nothing is known but its stream.
Status perform_unchecked(const Launch& launch, const std::function<Status()>& perform);

}  // namespace tensorsan
