#include "cuda/pipeline/foreign_calls.h"

#include <set>

#include "cuda/detect/failures.h"
#include "cuda/detect/mutation.h"
#include "cuda/detect/outside_view.h"
#include "cuda/detect/redzones.h"
#include "cuda/detect/uninitialized.h"
#include "cuda/driver/torch_streams.h"
#include "cuda/memory/operands.h"

namespace tensorsan {
namespace {

// Each launch that we see checks its own redzones. These are for the work that we do not see, by device.
struct CallRedzones : std::map<int, Redzones> {};

std::vector<BlockPtr> blocks_in_reach(const ForeignCall& call) {
  std::vector<BlockPtr> blocks = blocks_given_to(call);
  blocks.insert(blocks.end(), call.nearby.begin(), call.nearby.end());
  return blocks;
}

bool is_watched(const ForeignCall& call) { return !call.watched.empty() || call.last_launch; }

void give_up_turn() { unchecked("what some calls do to CUDA tensors", kOtherTurn); }

// Null if the call has them already, or needs none.
Redzones* prepare_redzones(ForeignCall& call, int device, uint64_t idle_at, Batch& batch) {
  auto& all = call.attached<CallRedzones>();
  if (!call.key || all.count(device)) return nullptr;
  Redzones& redzones = all.try_emplace(device, device, idle_at).first->second;
  for (const BlockPtr& block : blocks_in_reach(call)) redzones.add_argument(block);
  redzones.prepare(batch);
  return &redzones;
}

// Returns the views that have got baselines.
std::vector<View> take_own_baselines(ForeignCall& call, int device, uint64_t idle_at) {
  const StateLock lock;
  Batch batch(device);
  std::vector<View> added;
  for (size_t& next = call.watched[device]; next < call.operands.size(); ++next) {
    if (!call.operands[next].is_live_on(device) || core->light()) continue;
    if (idle_at) added.push_back(call.operands[next].view);
    outside_view::prepare(call, next, batch, idle_at);
    mutation::prepare(call, next, batch, idle_at);
  }
  Redzones* redzones = prepare_redzones(call, device, idle_at, batch);
  const bool has_run = batch.run();
  outside_view::settle(call, has_run);
  mutation::settle(call, batch, has_run);
  if (redzones && has_run) redzones->take_baseline(batch, 0);
  if (redzones && !has_run) call.attached<CallRedzones>().erase(device);
  return has_run ? added : std::vector<View>{};
}

// The call has queued nothing yet, so it does not count as open.
uint64_t wait_before_call(int device) {
  const Order::Stream* own = follow_current_stream(device);
  const StateLock lock;
  --state.open_calls;
  const uint64_t idle_at = wait_for_device(device, own);
  ++state.open_calls;
  return idle_at;
}

void check_redzones(ForeignCall& call, int device) {
  auto& all = call.attached<CallRedzones>();
  const auto found = all.find(device);
  if (found == all.end()) return;
  Batch batch(device);
  found->second.search(batch);
  if (batch.run()) found->second.report_damage(batch, nullptr, false);
}

// Returns the views that the core may compare with what autograd saved.
std::vector<View> check_device(ForeignCall& call, int device, bool is_idle) {
  const StateLock lock;
  check_redzones(call, device);
  if (is_idle && call.exclusivity.holds()) {
    outside_view::check(call, device);
    mutation::check(call, device);
  } else {
    outside_view::skip(call, is_idle ? kOtherThread : kOtherWork);
    mutation::skip(call, is_idle ? kOtherThread : kOtherWork);
  }
  if (!is_idle) return {};
  std::vector<View> live;
  for (const BlockOperand& operand : call.operands)
    if (operand.is_live_on(device)) live.push_back(operand.view);
  uninitialized::note_filled_by_call(device, blocks_given_to(call), call.place.site);
  return live;
}

}  // namespace

// The core has locks of its own, so here and in `check_call` it is called without the state lock.
void take_baselines(ForeignCall& call, int device, uint64_t idle_at) {
  for (const View& view : take_own_baselines(call, device, idle_at)) core->saved_take_baselines(&view);
}

void check_call(ForeignCall& call) {
  locked(note_open_ended_work);
  if (!is_watched(call)) return;
  const Turn turn;
  if (!turn) return give_up_turn();
  for (const auto& [device, count] : call.watched) {
    const bool is_idle = wait_for_device(device, follow_current_stream(device), /*blames_call=*/true);
    if (!state.may_wait()) continue;
    for (const View& view : check_device(call, device, is_idle))
      core->saved_recheck(&view, call.place.site, call.place.call);
  }
}

bool foreign_start(const void* key, const DeviceCall* inputs) {
  if (core->in_torch_kernel()) return false;
  const StateLock lock;
  const auto call = open_call(key, inputs);
  add_operands(*call, *inputs);
  return !call->operands.empty() || !call->unknown.empty() || !call->nearby.empty();
}

void foreign_prepare() {
  ForeignCall& call = *innermost_call();
  std::set<int> devices;
  for (const BlockPtr& block : blocks_in_reach(call)) devices.insert(block->device);
  note_foreign_activity();
  if (state.benchmarks || !state.may_wait()) return;
  const Turn turn;
  if (!turn) return give_up_turn();
  for (const int device : devices) {
    const uint64_t idle_at = wait_before_call(device);
    if (state.may_wait()) take_baselines(call, device, idle_at);
  }
}

bool foreign_is_watched() { return innermost_call() && is_watched(*innermost_call()); }

void foreign_end(const void* key, const DeviceOutcome* outcome) {
  if (!is_call_open(key)) return;
  // Calls above this one were abandoned, as when a greenlet switches.
  while (innermost_call()->key != key) close_call(*innermost_call());
  ForeignCall& call = *innermost_call();
  check_call(call);
  judge_failures_of_call(*outcome);
  close_call(call);
}

}  // namespace tensorsan
