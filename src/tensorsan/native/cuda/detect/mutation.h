// undeclared-mutation: compares the digests of a foreign call's read-only operands before and after it.
// Needs the state lock.
#pragma once

#include "cuda/memory/foreign_call.h"
#include "cuda/memory/scanner.h"

namespace tensorsan::mutation {

// For the operand with this index, before work that may write to it. `settle` follows once the batch was tried.
void prepare(ForeignCall& call, size_t operand, Batch& batch, bool is_idle);
void settle(ForeignCall& call, const Batch& batch, bool has_run);

// After the call, one of these. The first needs an idle device.
void check(const ForeignCall& call, int device);
void skip(const ForeignCall& call, const char* why);

}  // namespace tensorsan::mutation
