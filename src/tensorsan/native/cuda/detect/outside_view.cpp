#include "cuda/detect/outside_view.h"

#include "cuda/log/report.h"
#include "cuda/memory/escapes.h"
#include "cuda/memory/operands.h"
#include "cuda/memory/scratch.h"

namespace tensorsan::outside_view {
namespace {

constexpr size_t kReach = MIB;  // How far to look on each side of a view's first and last byte.
constexpr size_t kWindowsAtMost = 128;

// The storage at one end of an operand, as it was before the call.
struct Window {
  size_t operand;
  Range range;
  Scratch copy;

  Address distance_to_copy() const { return copy.start() - range.start; }
};

struct Surroundings {
  std::vector<Window> windows;
  size_t copied = 0;  // How many of them have their contents.
  std::vector<BlockView> written_by_operators;
};

struct Comparison {
  const Window* window;
  size_t job;
};

Surroundings& surroundings_of(const ForeignCall& call) { return call.attached<Surroundings>(); }

void give_up(const char* why) { unchecked(kOutsideViewChecks, why); }

// Whether its storage has bytes that the call has no right to.
bool has_neighbours(const ForeignCall& call, const BlockOperand& operand) {
  const auto covers_block = [&](const BlockOperand& other) {
    return other.owner == operand.owner && view_is_solid(&other.view) && range_of(other.view).covers(other.owner->data);
  };
  return !call.is_generated && !call.is_incomplete && !operand.owner->shared &&
         !contains(call.unknown, operand.owner) && none_of(call.operands, covers_block);
}

// Whether this call, or one around it, was given the view as a tensor. An address alone has no extent.
bool declares(const ForeignCall& call, const View& view) {
  const auto is_it = [&](const BlockOperand& each) { return !each.is_address() && view_equal(&each.view, &view); };
  return any_of(call.operands, is_it) || (call.outer && declares(*call.outer, view));
}

// An address that escaped earlier shows among a launch's arguments, unless the launch is not seen or the address is
// kept in a __device__ variable.
bool may_reach_unseen(const ForeignCall& call, const BlockOperand& operand, Range damage) {
  if (call.last_launch && !state.kernels_keep_state) return false;
  const KnownViews& views = views_of(*operand.owner);
  return views.is_incomplete || any_of(views.escaped, [&](const EscapedView& earlier) {
           return !view_equal(&earlier.view, &operand.view) && range_of(earlier.view).overlaps(damage);
         });
}

void add_windows(ForeignCall& call, size_t index, Batch& batch) {
  const BlockOperand& operand = call.operands[index];
  std::vector<Window>& windows = surroundings_of(call).windows;
  const Range span = range_of(operand.view), data = operand.owner->data;
  const size_t inward = view_is_solid(&operand.view) ? 0 : std::min(kReach, (span.bytes() + 1) / 2);
  for (Range side : {Range{span.start - kReach, span.start + inward}, Range{span.end - inward, span.end + kReach}}) {
    side = side.within(data);
    if (!side.bytes()) continue;
    if (windows.size() == kWindowsAtMost)
      return give_up("only the surroundings of a call's first 64 views are compared");
    side = Range{side.start / 16 * 16, round_up(side.end, 16)}.within(data);  // So that no element is cut.
    Scratch copy(operand.owner->device, side.bytes());
    if (!copy.start()) return give_up("the GPU had no memory to spare");
    windows.push_back({index, side, std::move(copy)});
    batch.add(kernels::kCopy, side, windows.back().distance_to_copy());
  }
}

// With the legal writes carried over to the copy, what still differs is illegal.
void carry_over_legal_writes(const ForeignCall& call, const Window& window, Batch& batch) {
  const auto carry_over = [&](const Block* block, const View& view) {
    if (block == call.operands[window.operand].owner.get() && range_of(view).overlaps(window.range))
      batch.add(kernels::kCopy, bytes_of(view), window.distance_to_copy(), window.range);
  };
  for (const BlockOperand& operand : call.operands) carry_over(operand.owner.get(), operand.view);
  for (const auto& [block, view] : call.inner_operands) carry_over(block, view);
  for (const auto& [block, view] : surroundings_of(call).written_by_operators) carry_over(block, view);
}

// The reader decides how grave each case is. Only the rule that stops the program has to be applied here.
void report_stray_write(ForeignCall& call, const BlockOperand& operand, Range damage) {
  const Range span = range_of(operand.view);
  const bool is_declared = declares(call, operand.view), is_halo = damage.start < span.start && damage.end > span.end;
  const bool is_attributed = !may_reach_unseen(call, operand, damage);
  // The calls around this one must not report it again, but they may know better than an address does.
  if (is_declared) add_unknown(call, operand.owner);
  if (!is_declared && !is_attributed) return give_up("an address that was handed over earlier could have been used");
  if (!is_declared && view_numel(&operand.view) == 1) return;
  OutsideViewEvent event = {};
  event.note = !is_attributed;
  event.unproved = is_attributed && (!is_declared || is_halo);
  event.block = record_of(operand.owner.get());
  event.address = as_pointer(damage.start);
  event.bytes = damage.bytes();
  event.operand = operand_record(&operand);
  event.operand.has_extent = is_declared;
  report(OutsideViewEvent_schema, event, call.launch_or_null());
}

// Blames the operand that the damage is nearest to.
void report_damage(ForeignCall& call, const std::vector<Comparison>& comparisons, const Batch& batch) {
  std::optional<size_t> nearest;
  Range damage;
  size_t least = SIZE_MAX;
  for (const auto& [window, job] : comparisons) {
    const Range found = batch.found(job), span = range_of(call.operands[window->operand].view);
    // Running past the end is the more common fault, so distance before the start counts double.
    const size_t distance =
        found.start < span.start ? 2 * Range{found.end, span.start}.bytes() + 1 : Range{span.end, found.start}.bytes();
    if (found.bytes() && distance < least) {
      nearest = window->operand;
      damage = found;
      least = distance;
    }
  }
  if (!nearest) return;
  for (const auto& [window, job] : comparisons)
    if (const Range found = batch.found(job); found.bytes() && window->operand == nearest)
      damage = {std::min(damage.start, found.start), std::max(damage.end, found.end)};
  report_stray_write(call, call.operands[*nearest], damage);
}

}  // namespace

void prepare(ForeignCall& call, size_t index, Batch& batch, bool is_idle) {
  const BlockOperand& operand = call.operands[index];
  if (!is_idle) {
    if (has_neighbours(call, operand)) give_up(kOtherWork);
    return;
  }
  if (has_neighbours(call, operand)) add_windows(call, index, batch);
  if (range_of(operand.view).covers(operand.owner->data)) return;
  if (call.is_incomplete)
    give_up("they were given more than can be followed");
  else if (operand.owner->shared)
    give_up("another process has the same storage");
}

void settle(ForeignCall& call, bool has_run) {
  Surroundings& own = surroundings_of(call);
  if (has_run) own.copied = own.windows.size();
  while (own.windows.size() > own.copied) own.windows.pop_back();
}

void allow_write(const Block& block, const View& view) {
  for (const ForeignCall* call = innermost_call(); call; call = call->outer) {
    Surroundings& own = surroundings_of(*call);
    const auto is_in_block = [&](const Window& window) { return call->operands[window.operand].owner.get() == &block; };
    if (any_of(own.windows, is_in_block)) own.written_by_operators.push_back({&block, view});
  }
}

void check(ForeignCall& call, int device) {
  Batch batch(device);
  std::vector<Comparison> comparisons;
  for (const Window& window : surroundings_of(call).windows) {
    const BlockOperand& operand = call.operands[window.operand];
    if (!operand.is_live_on(device) || !has_neighbours(call, operand)) continue;
    carry_over_legal_writes(call, window, batch);
    comparisons.push_back({&window, 0});
  }
  batch.barrier();
  for (auto& [window, job] : comparisons) job = batch.add(kernels::kCompare, window->range, window->distance_to_copy());
  if (comparisons.empty() || !batch.run()) return;
  if (!call.exclusivity.holds()) return give_up(kOtherThread);
  report_damage(call, comparisons, batch);
}

void skip(const ForeignCall& call, const char* why) {
  if (!surroundings_of(call).windows.empty()) give_up(why);
}

}  // namespace tensorsan::outside_view
