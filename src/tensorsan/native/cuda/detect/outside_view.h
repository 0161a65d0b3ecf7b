// write-outside-view: compares the storage around a foreign call's views before and after it. Needs the state lock.
#pragma once

#include "cuda/memory/foreign_call.h"
#include "cuda/memory/scanner.h"

namespace tensorsan::outside_view {

// For the operand with this index, before work that may write to it. `settle` follows once the batch was tried.
void prepare(ForeignCall& call, size_t operand, Batch& batch, bool is_idle);
void settle(ForeignCall& call, bool has_run);

// What an operator writes inside this thread's calls is not their own stray write.
void allow_write(const Block& block, const View& view);

// After the call, one of these. The first needs an idle device.
void check(ForeignCall& call, int device);
void skip(const ForeignCall& call, const char* why);

}  // namespace tensorsan::outside_view
