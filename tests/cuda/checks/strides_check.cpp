// Which numbers tell a kernel a view's layout.
#include "check.h"
#include "cuda/detect/strides.cpp"

using namespace tensorsan;

const View kTransposed = make_view(kFloat, {4, 6}, {1, 4});
const View kColumns = make_view(kFloat, {4, 6}, {10, 1});
const View kChannelsLast = make_view(kFloat, {2, 3, 4, 5}, {60, 1, 15, 3});

void strides_must_stand_side_by_side() {
  CHECK(lists_strides({9, 1, 4, 9}, kTransposed));
  CHECK(!lists_strides({4, 1}, kTransposed));
  CHECK(!lists_strides({1, 9, 4}, kTransposed));
  CHECK(!lists_strides({2}, make_view(kFloat, {5}, {2})));  // One number is no row.
}

void a_size_does_not_pass_for_a_stride() {
  CHECK(!tells_strides({4, 6}, kTransposed));
  CHECK(tells_strides({4, 6, 4}, kTransposed));
  CHECK(!tells_strides({4, 6}, kColumns));
  CHECK(!tells_strides({8}, make_view(kFloat, {8}, {8})));
  CHECK(!tells_strides({24}, make_view(kFloat, {4, 6}, {24, 1})));  // Nor does the number of elements.
}

void a_stride_counts_elements_or_bytes() {
  CHECK(tells_strides({4, 6, 10}, kColumns));
  CHECK(tells_strides({4, 6, 40}, kColumns));
  CHECK(!tells_strides({4, 6, 20}, kColumns));
}

void only_strides_that_do_not_follow_are_needed() {
  const View rows = make_view(kFloat, {2, 1, 5, 6}, {50, 777, 10, 1});
  CHECK(tells_strides({2, 5, 6, 10}, rows));
  CHECK(!tells_strides({2, 5, 6, 50, 777}, rows));
}

void sizes_are_found() {
  CHECK(lists_sizes({0, 4, 6}, kTransposed) && !lists_sizes({6, 4}, kTransposed));
  CHECK(has_a_size({6}, kTransposed) && !has_a_size({24}, kTransposed));
  CHECK(!has_a_size({1}, make_view(kFloat, {1, 6})));
}

void sizes_in_memory_order_show_the_order() {
  CHECK(knows_order({6, 4}, kTransposed));
  CHECK(!knows_order({6, 4, 6}, kTransposed));  // They stand in the view's own order too.
  CHECK(knows_order({2, 4, 5, 3}, kChannelsLast) && knows_order({40, 3}, kChannelsLast));
  CHECK(!knows_order({2, 3, 4, 5}, kChannelsLast));
  CHECK(!knows_order({1, 1}, make_view(kFloat, {1, 1})));
}

void order_ignores_gaps_and_single_elements() {
  CHECK(same_order(kColumns, make_view(kFloat, {4, 6})));
  CHECK(!same_order(kColumns, kTransposed));
  CHECK(same_order(make_view(kFloat, {1, 6}, {1, 2}), make_view(kFloat, {1, 6})));
}

int main() {
  strides_must_stand_side_by_side();
  a_size_does_not_pass_for_a_stride();
  a_stride_counts_elements_or_bytes();
  only_strides_that_do_not_follow_are_needed();
  sizes_are_found();
  sizes_in_memory_order_show_the_order();
  order_ignores_gaps_and_single_elements();
}
