// What the experiments on a kernel share: when to make one, and how to change and compare its memory.
#pragma once

#include "replay.h"

namespace tensorsan {

using Image = Replay::Image;
using Images = Replay::Images;

enum class Question { kLayout, kMargins, kUnwritten };

// The first few layouts of each kernel at each line are tried, once each.
bool is_due(Question question, const Launch& launch);

const DType* dtype_of(const Launch& launch, const Block* block);
double float_at(const char* at, const DType& dtype);
bool is_unwritten(const Image& image, Address address);

// Sums in another order round differently. `scale` is the size of their terms, or 0 if the order is the same.
bool results_differ(const Launch& launch, const Images& a, const Images& b, double scale,
                    const std::function<bool(const Image&, Address)>& ignore);
bool ignore_nothing(const Image&, Address);

// The kernel's results on unchanged copies, or none if they are not the same each time.
Images baseline_of(const Launch& launch, Replay& replay);

// Gives an element another value. An integer stays a safe index, and a float stands out in any sum.
void disturb(char* element, const DType* dtype);

// Visits each element, in row-major order, with its address, its address in a dense copy, and its size.
template <class Visit>
void for_each_element(const View& view, Visit visit) {
  const kernels::Elements elements = each_element(view);
  for (kernels::Word index = 0; index < elements.count; ++index)
    visit(kernels::address_of(elements, index), address_of(view.data) + index * elements.unit, elements.unit);
}

}  // namespace tensorsan
