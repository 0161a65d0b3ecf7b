// Whether a kernel's arguments tell it a view's layout. Plain arithmetic.
#pragma once

#include <array>
#include <vector>

#include "views.h"

namespace tensorsan {

// Whether all the view's strides stand side by side in `numbers`.
bool lists_strides(const std::vector<int64_t>& numbers, const View& view);

// Whether `numbers`, once the view's sizes are taken out, has each stride that does not follow from the sizes.
bool tells_strides(std::vector<int64_t> numbers, const View& view);

// Whether the view has the same sizes in memory order, so that sizes cannot tell its layout from a contiguous one.
bool is_square(const View& view);

// The end of the bytes that a kernel would read if it ignored all the view's strides, and if it ignored only the last.
std::array<Address, 2> ends_if_misread(const View& view);

}  // namespace tensorsan
