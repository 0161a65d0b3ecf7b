// Works out which views a foreign call is given, from its arguments and from those of its launches.
// Needs the state lock.
#pragma once

#include "cuda/memory/foreign_call.h"

namespace tensorsan {

// What goes unchecked when a call's views are not known.
constexpr char kOutsideViewChecks[] = "write-outside-view in some CUDA calls";

// As the call starts.
void add_operands(ForeignCall& call, const DeviceCall& described);
// Adds the views that a launch's address may stand for. Returns the one that it does stand for, if that is known.
std::optional<View> add_address(ForeignCall& call, const BlockPtr& block, Address address);
// Any part of the block may be meant, in this call and so in those around it.
void add_unknown(ForeignCall& call, const BlockPtr& block);

// Those of its operands, and then the unknown ones. A block may come more than once.
std::vector<BlockPtr> blocks_given_to(const ForeignCall& call);

}  // namespace tensorsan
