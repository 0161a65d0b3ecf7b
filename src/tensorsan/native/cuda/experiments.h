// Questions about what a kernel reads, answered by running it on copies in which something that it must not depend on
// is changed. Each is asked only on suspicion, and only of the first launches of a kind. Needs the state lock.
#pragma once

#include "scope.h"

namespace tensorsan {

enum class Rehearsal { kNotDone, kClean, kFaulty };
// Before the launch, under --exact: does it touch bytes beside its blocks? A fault would not say where or how.
Rehearsal rehearse(const Launch& launch);

// After the launch: did it compute with bytes that nothing wrote?
void test_unwritten_inputs(const Launch& launch);

}  // namespace tensorsan
