// One piece of foreign work for a GPU: a kernel, a copy or a graph.
#pragma once

#include <cstring>
#include <functional>

#include "state.h"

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
    return memcpy(&value, &packed[offset], sizeof value), value;
  }
};

// Calls `perform` between the checks, unless that would end the context, and returns its status.
Status watch_launch(Launch& launch, const std::function<Status()>& perform);

// Held while foreign work is checked, so that two threads' damage is not confused. Take it before the state lock.
std::recursive_mutex& launch_mutex();

// Waits for all work on a device. Returns a reading of `state.clock` from before that, or 0 if it is not possible.
// A fault that shows is the running call's if `blame_call` is set.
uint64_t wait_for_device(int device, bool blame_call = false);
// Waits for a launch. Gives up, for good, on a kernel that seems to be waiting for a later one.
Status wait_for_stream(Handle stream);
// An error has shown in a place that did not cause it.
void note_late_error(Status status);

}  // namespace tensorsan
