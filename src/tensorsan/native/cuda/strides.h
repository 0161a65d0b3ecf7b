// Whether a kernel's arguments tell it a view's layout. Plain arithmetic.
#pragma once

#include <vector>

#include "views.h"

namespace tensorsan {

// Whether all the view's strides stand side by side in `numbers`.
bool lists_strides(const std::vector<int64_t>& numbers, const View& view);

// Whether `numbers`, once the view's sizes are taken out, has each stride that does not follow from the sizes.
bool tells_strides(std::vector<int64_t> numbers, const View& view);

// Whether `numbers` has the view's sizes in the order of its dimensions, or else in the order in which they lie.
bool lists_sizes(const std::vector<int64_t>& numbers, const View& view, bool in_memory_order);

}  // namespace tensorsan
