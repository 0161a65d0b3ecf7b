#include "launch.h"

#include "benchmarks.h"
#include "failures.h"
#include "faults.h"
#include "graphs.h"
#include "layouts.h"
#include "overreads.h"
#include "pointers.h"
#include "races.h"
#include "rehearsal.h"
#include "scope.h"
#include "signals.h"
#include "unwritten.h"
#include "writes.h"

namespace tensorsan {
namespace {

void skip(const char* why) { unchecked("what some CUDA launches write", why); }

void check_order(const Launch& launch, Order::Stream& stream) {
  if (launch.kind == Launch::kGraph || core->light()) return;
  const Order::Moment moment = state.order.submit(stream);
  const Place place = Scope::responsible_place();
  note_signals(launch, stream);
  for (const Pointer& pointer : launch.pointers) {
    if (!pointer.is_certain()) continue;
    // Of a view that is not known, only the first byte is taken to be meant.
    const Range range = pointer.bytes    ? Range{pointer.address, pointer.address + pointer.bytes}
                        : pointer.writes ? pointer.written
                        : pointer.view   ? range_of(*pointer.view)
                                         : Range{pointer.address, pointer.address + 1};
    const bool solid = pointer.bytes || !pointer.view || view_is_solid(&*pointer.view);
    const Access use = {moment,          range,        solid, pointer.writes, place, launch.name, pointer.bytes != 0,
                        pointer.changed, pointer.grain};
    check_use(*pointer.block, use, &launch);
  }
}

void note_reached(Block& block, Order::Stream& stream) {
  block.reached_by_launch = true;
  if (!block.exposed.by) block.exposed = {Scope::responsible_place().site, "a launch"};
  order_after_fill(block, stream);
}

// The checks around one launch that runs at once, because its stream is idle.
class Inspection {
 public:
  // `idle_at` is 0 if other streams are busy. Only red zones then show what this launch did.
  Inspection(Launch& launch, Scope& scope, uint64_t idle_at)
      : launch_(launch),
        scope_(scope),
        zones_(launch.device, idle_at),
        overreads_(launch),
        writes_(launch),
        is_idle_(idle_at) {}

  void add_arguments(Order::Stream& stream) {
    for (Pointer& pointer : launch_.pointers) {
      if (!pointer.is_live()) continue;
      note_reached(*pointer.block, stream);
      note_exposed(pointer.block);
      zones_.add_argument(pointer.block);
      if (launch_.kind == Launch::kGraph)
        scope_.add_unknown(pointer.block);
      else
        pointer.view = scope_.add_address(pointer.block, pointer.address);
    }
    scope_.note_launch(launch_);
    zones_.add_surroundings();
  }

  void prepare() {
    Batch batch(launch_.device);
    zones_.prepare(batch);
    if (is_idle_) {
      overreads_.prepare(batch);
      writes_.prepare(batch);
    }
    if (!(prepared_ = batch.run())) return;
    zones_.take_baseline(batch, scope_.called_at());
    overreads_.take_baseline(batch);
    writes_.take_baseline(batch);
  }

  // Returns whether it is known to have done no damage.
  bool check_effects(const Solitude& solitude) {
    Batch batch(launch_.device);
    writes_.search(batch);
    zones_.search(batch);
    if (!prepared_ || !batch.run()) return false;
    const bool alone = is_idle_ && solitude.holds();
    if (!alone && !core->light()) unchecked("far overruns of some CUDA launches", is_idle_ ? kOtherThread : kOtherWork);
    if (alone) writes_.conclude(batch);
    return !zones_.report_damage(batch, &launch_, alone) && !(alone && overreads_.report());
  }

 private:
  Launch& launch_;
  Scope& scope_;
  Zones zones_;
  Overreads overreads_;
  Writes writes_;
  bool is_idle_, prepared_ = false;
};

Status inspect(Launch& launch, Order::Stream& stream, Scope& scope, uint64_t idle_at, const Solitude& solitude,
               const std::function<Status()>& perform) {
  Inspection inspection(launch, scope, idle_at);
  {
    const StateLock lock;
    if (launch.kind == Launch::kKernel) find_pointers_in_tables(launch);
    if (!check_pointers(launch)) return kSuccess;
    inspection.add_arguments(stream);
    if (!core->light()) check_layouts(launch, scope);
    if (state.checking && idle_at && !passes_rehearsal(launch)) return kSuccess;
    inspection.prepare();
  }
  scope.watch(launch.device, idle_at);

  const Status status = perform();
  note_launch_status(launch, status);
  const StateLock lock;
  if (!status) {
    note_queued(stream);
    note_open_ended_work();
  }
  const Status outcome = status ? status : wait_for_stream(stream);
  if (is_sticky(outcome)) report_fault(outcome, launch);
  if (status || is_sticky(outcome)) return status;
  if (outcome) {
    skip("they did not end in time, and may have been waiting for later work");
    note_suspect(launch);
  }
  const bool is_harmless = !outcome && inspection.check_effects(solitude);
  check_order(launch, stream);
  if (core->light()) return status;
  if (is_harmless) follow_unwritten_inputs(launch);
  spread_unwritten(launch);
  return status;
}

// For work that cannot be waited for, there are only its arguments to go by.
Status pass_through(Launch& launch, const char* why, const std::function<Status()>& perform) {
  if (!state.context_lost) {
    const StateLock lock;
    find_pointers(launch);
    if (!check_pointers(launch)) return kSuccess;
    const bool is_captured = is_capturing(launch.stream);
    if (state.captures && is_captured) note_captured(launch);
    for (const Pointer& pointer : launch.pointers)
      if (pointer.is_live()) note_reached(*pointer.block, stream_of(launch.device, launch.stream));
    if (!is_captured) {
      skip(state.captures ? "a graph was being captured" : why);
      note_suspect(launch);
    }
  }
  const Status status = perform_unchecked(launch, perform);
  note_launch_status(launch, status);
  if (const StateLock lock; !status && state.may_wait() && !is_capturing(launch.stream)) {
    note_suspect(launch);  // Another thread may have seen the stream idle just before the launch.
    check_order(launch, stream_of(launch.device, launch.stream));
  }
  return status;
}

}  // namespace

Status perform_unchecked(const Launch& launch, const std::function<Status()>& perform) {
  note_unchecked_activity();
  const Status status = perform();
  note_unchecked_activity();
  const StateLock lock;
  note_open_ended_work();
  if (!status && launch.device >= 0 && is_in_primary_context(launch.device))
    note_queued(stream_of(launch.device, launch.stream));
  return status;
}

Status watch_launch(Launch& launch, const std::function<Status()>& perform) {
  if (core->asleep() || core->in_torch_kernel()) return perform();
  if (!is_in_primary_context(launch.device)) {
    unchecked("some CUDA launches", "they are in a context of their own, and not in torch's");
    return perform_unchecked(launch, perform);
  }
  report_ignored_failures();
  if (is_timed(launch)) return pass_through(launch, "they were being timed, as by an autotuner", perform);
  note_foreign_activity();
  Turn turn;
  if (!turn) return pass_through(launch, kOtherTurn, perform);

  const Solitude solitude;
  Order::Stream* stream;
  uint64_t idle_at;
  bool runs_at_once;
  std::shared_ptr<Scope> scope;
  {
    const StateLock lock;
    stream = &stream_of(launch.device, launch.stream);
    const uint64_t before = ++state.clock;
    note_queued(*stream);
    idle_at = wait_for_device(launch.device, stream);
    if ((runs_at_once = state.may_wait() && idle_since(*stream) >= before)) find_pointers(launch);
    if (const Scope* call = Scope::innermost_call()) scope = call->share();
  }
  if (!runs_at_once) {
    turn.end();
    return pass_through(launch, "earlier work in their stream did not end in time", perform);
  }
  if (scope) return inspect(launch, *stream, *scope, idle_at, solitude, perform);
  scope = Scope::open(nullptr, nullptr);
  const Status status = inspect(launch, *stream, *scope, idle_at, solitude, perform);
  scope->finish();
  scope->close();
  return status;
}

}  // namespace tensorsan
