// uninitialized-read: fills what `empty` returns with a pattern, follows copies of it, and tells the core of
// arithmetic on it. Needs the state lock.
#pragma once

#include "launch.h"

namespace tensorsan {

// As any floating-point type this is finite and so large that adding an ordinary number leaves it as it is. A NaN
// would not do, because a GPU's arithmetic drops its payload.
constexpr uint32_t kUnwritten = 0xFB5DFAC7;
constexpr kernels::Word kUnwrittenPattern = kernels::Word{kUnwritten} << 32 | kUnwritten;

// In the block's own stream, unless that may be waiting for a peer.
void fill_unwritten(Block& block, const Site* origin);
// The pattern must not arrive after another stream's writes.
void order_after_fill(Block& block, Order::Stream& stream);
void wait_for_fill(Block& block);

// Before an operator computes with the view. With `only_if_all`, some unwritten elements are no fault.
void check_written(Block& block, const View& view, Handle stream, const Site* site, bool only_if_all);
// For a conversion, which changes the pattern's bits: the numbers of the first unwritten elements in a row.
Range find_unwritten_run(const Block& block, const View& view, Handle stream, const Site* site);
// Puts the pattern in those elements of the result.
void fill_unwritten_run(const View& view, Range run, Handle stream, int device);
// After a launch, on an idle device: huge values in an output suggest that it computed with an unwritten input.
void follow_unwritten_inputs(const Launch& launch);
// Takes the mark off the blocks that are now complete. The device must be idle.
void note_filled_by_call(int device, const std::vector<BlockPtr>& blocks, const Site* site);
// A launch may have copied the pattern to its other arguments.
void spread_unwritten(const Launch& launch);

// The core follows the results from here, and reports them if they do harm.
bool take_unwritten(DeviceUninitialized* taken);

}  // namespace tensorsan
