// Which indices each operator accepts, and the kernel that finds a bad one.
#include <array>

#include "check.h"
#include "cuda/detect/index_rules.cpp"
#include "cuda/memory/elements.h"

using namespace tensorsan;
using Limits = std::vector<std::array<int64_t, 4>>;  // Dimension, lowest, highest, ignored.

Operand operand(int position, const View& view, int item = 0, int device = 0) {
  Operand made = {};
  made.view = view;
  made.position = position;
  made.item = item;
  made.device = device;
  return made;
}

Limits limits(const char* name, const std::vector<Operand>& operands, const Numbers& numbers = {}) {
  DeviceCall call = {};
  call.name = name;
  call.operands = operands.data();
  call.operand_count = operands.size();
  call.numbers = numbers.data();
  call.number_count = numbers.size();
  Limits found;
  if (indexes_on_device(call))
    for (const IndexLimits& each : index_limits(call)) found.push_back({each.dim, each.low, each.high, each.ignored});
  return found;
}

const View kIndices = make_view(kLong, {2});
const Operand kCube = operand(0, make_view(kFloat, {3, 5, 7}));

void each_operator_has_its_axis() {
  CHECK(limits("aten::embedding", {kCube, operand(1, kIndices)}) == Limits{{0, 0, 2, 0}});
  CHECK(limits("aten::gather", {kCube, operand(2, kIndices)}, {0, 1}) == Limits{{1, 0, 4, 0}});
  CHECK(limits("aten::index_fill_", {kCube, operand(2, kIndices)}, {0, -1}) == Limits{{2, -7, 6, 0}});
  CHECK(limits("aten::take", {kCube, operand(1, kIndices)}) == Limits{{-1, -105, 104, 0}});
  CHECK(limits("aten::gather", {operand(0, make_view(kFloat, {})), operand(2, kIndices)}, {0, -1}) ==
        Limits{{-1, 0, 0, 0}});
}

void a_loss_ignores_one_class() {
  const Numbers numbers = {0, 0, 0, 1, -100};
  const Operand one_sample = operand(0, make_view(kFloat, {9})), target = operand(1, kIndices);
  CHECK(limits("aten::nll_loss_forward", {kCube, target}, numbers) == Limits{{1, 0, 4, -100}});
  CHECK(limits("aten::nll_loss_forward", {one_sample, target}, numbers) == Limits{{0, 0, 8, -100}});
}

void a_mask_takes_several_dimensions() {
  const Operand mask = operand(1, make_view(kBool, {3, 5}));
  CHECK(limits("aten::index", {kCube, operand(1, kIndices), operand(1, kIndices, 2)}) ==
        Limits{{0, -3, 2, 0}, {2, -7, 6, 0}});
  CHECK(limits("aten::index", {kCube, mask, operand(1, kIndices, 1)}) == Limits{{2, -7, 6, 0}});
}

void only_indexing_takes_indices_from_the_host() {
  CHECK(limits("aten::index", {kCube, operand(1, kIndices, 0, DEVICE_HOST)}).size() == 1);
  CHECK(limits("aten::index", {kCube, operand(1, kIndices, 0, 1)}).empty());
  CHECK(limits("aten::embedding", {kCube, operand(1, kIndices, 0, DEVICE_HOST)}).empty());
  CHECK(limits("aten::index", {operand(0, kCube.view, 0, DEVICE_HOST), operand(1, kIndices)}).empty());
}

void the_rest_is_left_to_torch() {
  CHECK(limits("aten::add", {kCube, operand(1, kIndices)}).empty());
  CHECK(limits("mine::index", {kCube, operand(1, kIndices)}).empty());
  CHECK(limits("aten::index", {}).empty());
  CHECK(limits("aten::gather", {kCube, operand(2, kIndices)}, {0, 3}).empty());
  CHECK(limits("aten::index", {operand(0, make_view(kFloat, {3, 0})), operand(1, kIndices)}).empty());
}

void the_kernel_counts_in_row_major_order() {
  int64_t storage[] = {0, -100, 9, 3, 4, 2};
  View transposed = make_view(kLong, {2, 3}, {1, 2});
  transposed.data = reinterpret_cast<char*>(storage);
  kernels::Word claimed = 0;
  kernels::BadIndex bad = {};
  kernels::check_indices({each_element(transposed), 0, 9, -100, 7, &claimed, &bad}, 0, 1);
  CHECK(!claimed && !bad.ticket);
  kernels::check_indices({each_element(transposed), 0, 8, -100, 7, &claimed, &bad}, 0, 1);
  CHECK(bad.ticket == 7 && bad.position == 1 && bad.value == 9);
}

int main() {
  each_operator_has_its_axis();
  a_loss_ignores_one_class();
  a_mask_takes_several_dimensions();
  only_indexing_takes_indices_from_the_host();
  the_rest_is_left_to_torch();
  the_kernel_counts_in_row_major_order();
}
