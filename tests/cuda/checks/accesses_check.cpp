// Which pairs of accesses may conflict, which must, and which a block remembers.
#include "check.h"
#include "cuda/detect/accesses.cpp"

using namespace tensorsan;

const Order::Stream kHome = {}, kSide = {};
constexpr bool kReads = false, kWrites = true;

Access make(Access::Kind kind, Range range, bool writes) { return {kind, {&kHome, 1}, range, true, writes}; }
Access by_operator(Range range, bool writes = kWrites) { return make(Access::kOperator, range, writes); }
Access by_reader(Range range) { return make(Access::kKernel, range, kReads); }

// A kernel that has changed every piece of the range.
Access by_writer(Range range) {
  Access access = make(Access::kKernel, range, kWrites);
  access.changes = {range, range, 32};
  return access;
}

Access strided(Access access) {
  access.solid = false;
  return access;
}

enum Verdict { kApart, kSuspicion, kProof };

Verdict judge_in_order(const Access& a, const Access& b) {
  return !may_touch_same_bytes(a, b) ? kApart : must_touch_same_bytes(a, b) ? kProof : kSuspicion;
}

Verdict judge(const Access& a, const Access& b) {
  CHECK(judge_in_order(a, b) == judge_in_order(b, a));
  return judge_in_order(a, b);
}

void some_accesses_are_apart() {
  CHECK(judge(by_operator({0, 512}), by_writer({512, 1024})) == kApart);
  CHECK(judge(strided(by_operator({0, 1020})), strided(by_reader({4, 1024}))) == kApart);
  CHECK(judge(by_writer({0, 544}), by_writer({480, 1024})) == kApart);  // They only meet.
  CHECK(judge(by_writer({0, 576}), by_writer({480, 1024})) == kSuspicion);
}

void copies_and_operators_touch_all_of_their_views() {
  CHECK(judge(by_operator({0, 512}), make(Access::kCopy, {508, 1024}, kReads)) == kProof);
}

void a_kernel_may_keep_to_a_part() {
  CHECK(judge(by_operator({0, 1024}), by_reader({0, 512})) == kProof);
  CHECK(judge(by_operator({0, 512}), by_reader({0, 1024})) == kSuspicion);
  CHECK(judge(strided(by_operator({0, 1024})), strided(by_reader({0, 1024}))) == kProof);
  CHECK(judge(strided(by_operator({0, 1024})), by_reader({0, 512})) == kSuspicion);
}

void a_measured_write_proves_two_pieces() {
  CHECK(judge(by_writer({0, 1024}), by_operator({100, 164}, kReads)) == kProof);
  CHECK(judge(by_writer({0, 1024}), by_operator({100, 160}, kReads)) == kSuspicion);
  CHECK(judge(by_writer({0, 1024}), by_reader({100, 164})) == kProof);
  CHECK(judge(by_writer({0, 1024}), by_reader({100, 160})) == kSuspicion);
  CHECK(judge(by_writer({0, 512}), by_reader({0, 1024})) == kSuspicion);
}

void two_writing_kernels_may_be_atomic() { CHECK(judge(by_writer({0, 1024}), by_writer({0, 1024})) == kSuspicion); }

bool replaces(const Access& later, const Access& earlier) {
  Accesses accesses;
  accesses.add(earlier);
  accesses.add(later);
  return accesses.size() == 1;
}

void only_a_stronger_access_replaces_another() {
  const Range all = {0, 1024};
  Access elsewhere = by_operator(all);
  elsewhere.moment.stream = &kSide;
  CHECK(replaces(by_operator(all), by_operator({8, 16}, kReads)));
  CHECK(replaces(by_writer(all), by_reader(all)));
  CHECK(replaces(make(Access::kCopy, all, kWrites), by_operator(all)));
  CHECK(replaces(make(Access::kCopy, all, kWrites), by_writer(all)));
  CHECK(!replaces(elsewhere, by_operator(all)));
  CHECK(!replaces(by_operator(all, kReads), by_operator(all)));
  CHECK(!replaces(by_operator({0, 512}), by_operator(all)));
  CHECK(!replaces(strided(by_operator(all)), by_operator({8, 16})));
  CHECK(!replaces(by_operator(all), make(Access::kCopy, all, kWrites)));
  CHECK(!replaces(by_operator(all), by_writer(all)));
  CHECK(!replaces(by_writer(all), by_operator(all)));
}

void the_oldest_is_forgotten() {
  Accesses accesses;
  for (Address at = 0; at < 20; ++at) accesses.add(by_operator({at, at + 1}));
  CHECK(accesses.size() == 8 && accesses.front().range.start == 12 && accesses.back().range.start == 19);
}

int main() {
  some_accesses_are_apart();
  copies_and_operators_touch_all_of_their_views();
  a_kernel_may_keep_to_a_part();
  a_measured_write_proves_two_pieces();
  two_writing_kernels_may_be_atomic();
  only_a_stronger_access_replaces_another();
  the_oldest_is_forgotten();
}
