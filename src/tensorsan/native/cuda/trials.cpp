#include "trials.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "scope.h"
#include "unwritten.h"

namespace tensorsan {

constexpr size_t kLayoutsTried = 8;

bool is_due(Question question, const Launch& launch) {
  if (state.checking) return true;
  struct Tried : std::map<std::tuple<Question, const char*, const Site*>, std::vector<uint64_t>> {};
  uint64_t layout = 0;
  for (const Pointer& pointer : launch.pointers)
    layout = kernels::scramble(layout + (pointer.view    ? view_layout_hash(&*pointer.view)
                                         : pointer.block ? pointer.block->data.bytes()
                                                         : 0));
  for (const auto [offset, size] : launch.parameters) {
    const uint64_t value = size == 4   ? launch.value_at<uint32_t>(offset)
                           : size == 8 ? launch.value_at<uint64_t>(offset)
                                       : 0;
    const bool may_be_size = !(value >> 32);
    if (question == Question::kMargins && may_be_size) layout = kernels::scramble(layout + value);
  }
  auto& tried = immortal<Tried>()[{question, launch.name, Scope::responsible_place().site}];
  if (std::count(tried.begin(), tried.end(), layout)) return false;
  if (tried.size() == kLayoutsTried) {
    unchecked("later layouts of some kernels", "a kernel is run again for only its first eight at each line");
    return false;
  }
  return tried.push_back(layout), true;
}

const DType* dtype_of(const Launch& launch, const Block* block) {
  for (const Pointer& pointer : launch.pointers)
    if (pointer.block.get() == block && pointer.view) return pointer.view->dtype;
  return block->whole.dtype;
}

double float_at(const char* at, const DType& dtype) {
  uint64_t bits = 0;
  memcpy(&bits, at, dtype.float_size);
  if (dtype.float_size == 2 && dtype.name[0] != 'b') {
    const int exponent = bits >> 10 & 31;
    const double size =
        exponent == 31 ? NAN : std::ldexp((bits & 1023) + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    return bits >> 15 ? -size : size;
  }
  if (dtype.float_size == 2) bits <<= 16;
  double wide;
  float narrow;
  memcpy(&wide, &bits, sizeof wide), memcpy(&narrow, &bits, sizeof narrow);
  return dtype.float_size == 8 ? wide : narrow;
}

bool is_unwritten(const Image& image, Address address) {
  const Address word = address / 4 * 4;
  return !memcmp(image.at(word), &kUnwritten, 4);
}

bool results_differ(const Launch& launch, const Images& a, const Images& b, double scale,
                    const std::function<bool(const Image&, Address)>& ignore) {
  for (size_t i = 0; i < a.size(); ++i) {
    const Range data = a[i].block->data;
    if (!memcmp(a[i].at(data.start), b[i].at(data.start), data.bytes())) continue;
    const DType* dtype = dtype_of(launch, a[i].block);
    const bool is_float = dtype && dtype->float_size >= 2;
    const size_t unit = is_float ? dtype->float_size : 1;
    for (Address at = data.start; at + unit <= data.end; at += unit) {
      if (!memcmp(a[i].at(at), b[i].at(at), unit) || ignore(b[i], at)) continue;
      if (!is_float) return true;
      const double x = float_at(a[i].at(at), *dtype), y = float_at(b[i].at(at), *dtype),
                   tolerance = unit == 2 ? 5e-2 : 1e-3;
      if (std::isfinite(x) != std::isfinite(y) ||
          std::abs(x - y) > tolerance * std::max({std::abs(x), std::abs(y), scale}))
        return true;
    }
  }
  return false;
}

bool ignore_nothing(const Image&, Address) { return false; }

Images baseline_of(const Launch& launch, Replay& replay) {
  Images first = replay.is_possible() ? replay.run(replay.originals()) : Images{};
  const Images second = first.empty() ? Images{} : replay.run(replay.originals());
  if (second.empty()) return {};
  if (!results_differ(launch, first, second, 0, ignore_nothing)) return first;
  unchecked("strides and unwritten inputs of some kernels", "two runs on the same copies gave different results");
  return {};
}

void disturb(char* element, const DType* dtype) {
  const size_t size = dtype ? dtype->itemsize : 1;
  if (dtype && dtype->float_size) return void(memset(element, element[size - 1] == 0x6B ? 0x6A : 0x6B, size));
  const bool is_zero = std::all_of(element, element + size, [](char byte) { return !byte; });
  memset(element, 0, size);
  element[0] = is_zero;
}

}  // namespace tensorsan
