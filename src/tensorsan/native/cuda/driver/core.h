// The core, which is another library, and the small tools that every part of the back end shares.
#pragma once

#include <algorithm>
#include <string>

extern "C" {
#include "call/device_api.h"
#include "log/budget.h"
}

namespace tensorsan {

extern const DeviceCore* core;

using ::unchecked;
inline void unchecked(const std::string& what, const std::string& why) { unchecked(what.c_str(), why.c_str()); }

// The line that the calling thread is running, and the operator or function that it calls.
Place current_place();

// The operands of a call, for a loop.
struct OperandsOf {
  const DeviceCall& call;

  const Operand* begin() const { return call.operands; }
  const Operand* end() const { return call.operands + call.operand_count; }
};

// torch frees tensors from its own static destructors, so our state is never destroyed.
template <class T>
T& immortal() {
  static T* instance = new T;
  return *instance;
}

// The standard algorithms on whole containers, as C++20 has them.
template <class Items, class Test>
auto find_if(Items& items, Test test) {
  return std::find_if(items.begin(), items.end(), test);
}

template <class Items, class Test>
bool any_of(const Items& items, Test test) {
  return find_if(items, test) != items.end();
}

template <class Items, class Test>
bool none_of(const Items& items, Test test) {
  return !any_of(items, test);
}

template <class Items, class Test>
bool all_of(const Items& items, Test test) {
  return std::all_of(items.begin(), items.end(), test);
}

template <class Items, class Item>
bool contains(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

template <class Items, class Test>
void erase_if(Items& items, Test test) {
  items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

}  // namespace tensorsan
