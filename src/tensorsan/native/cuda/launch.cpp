#include "launch.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "experiments.h"
#include "failures.h"
#include "graphs.h"
#include "indices.h"
#include "layouts.h"
#include "pointers.h"
#include "races.h"
#include "report.h"
#include "scope.h"
#include "unwritten.h"

namespace tensorsan {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kPatience = 20s, kSpinning = 2ms;

// Illegal, misaligned, and in the wrong address space. An assert or a trap is the kernel's own way to complain.
bool is_bad_address(Status status) { return status == kIllegalAddress || status == 716 || status == 717; }

void report_fault(Status status, const Launch* launch, bool late, bool only_reads_are_left = false) {
  report_bad_indices();
  if (state.context_lost.exchange(true) || !is_bad_address(status)) return;
  report(Severity::kError, "cuda-fault", nullptr, [&](Fields& f) {
    f.launch(launch).text("reason", error_text(status)).number("late", late).number("read", only_reads_are_left);
    if (!launch) return;
    f.block("truncated", truncated_pointer(*launch));
    core->json_open("blocks", '[');
    for (const Pointer& pointer : launch->pointers)
      if (pointer.route != Pointer::kTable && pointer.route != Pointer::kSlot) f.block(nullptr, pointer.block.get());
    core->json_close(']');
  });
}

bool is_captured(const Launch& launch) {
  int status = 0;
  return !driver.cuStreamIsCapturing(launch.stream, &status) && status;
}

// The checks around one launch that runs at once, on a device that is idle before and after it.
class Inspection {
 public:
  Inspection(Launch& launch, Scope& scope, uint64_t idle_at)
      : launch_(launch), scope_(scope), zones_(launch.device, idle_at) {}

  void add_arguments() {
    for (Pointer& pointer : launch_.pointers) {
      if (!is_live(pointer)) continue;
      Block& block = *pointer.block;
      block.reached_by_launch = true;
      if (!block.exposed.by) block.exposed = {Scope::responsible_place().site, "a launch"};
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
    stream_of(launch_.device, launch_.stream);
    // Whether it writes matters only to another stream, and to memory that nothing has written yet.
    for (Pointer& pointer : launch_.pointers)
      if (launch_.kind == Launch::kKernel && is_certain(pointer) && pointer.block->device == launch_.device &&
          !core->light() && (state.order.has_several_streams() || pointer.block->unwritten_from))
        measured_.push_back({&pointer, batch.add(kernels::kDigest, extent(pointer))});
    if (!(prepared_ = batch.run())) return;
    zones_.take_baseline(batch);
    for (auto& [pointer, digest] : measured_) digest = batch[digest].sum;
  }

  // Returns whether it did no damage.
  bool check_effects(bool alone) {
    Batch batch(launch_.device);
    const auto is_gone = [](const auto& entry) { return entry.first->block->released; };
    measured_.erase(std::remove_if(measured_.begin(), measured_.end(), is_gone), measured_.end());
    for (const auto& [pointer, digest] : measured_) batch.add(kernels::kDigest, extent(*pointer));
    zones_.search(batch);
    if (!prepared_ || !batch.run()) return false;
    for (size_t job = 0; job < measured_.size(); ++job)
      measured_[job].first->writes = alone && batch[job].sum != measured_[job].second;
    return !zones_.report_damage(batch, &launch_, alone);
  }

  void check_order() {
    const Order::Moment moment = state.order.submit(stream_of(launch_.device, launch_.stream));
    const Place place = Scope::responsible_place();
    for (const Pointer& pointer : launch_.pointers) {
      if (!is_certain(pointer)) continue;
      // Of a view that is not known, only the first byte is sure to be meant.
      const Range range = pointer.bytes  ? Range{pointer.address, pointer.address + pointer.bytes}
                          : pointer.view ? range_of(*pointer.view)
                                         : Range{pointer.address, pointer.address + 1};
      const bool solid = pointer.bytes || !pointer.view || view_is_solid(&*pointer.view);
      check_use(*pointer.block, {moment, range, solid, pointer.writes, place, launch_.name}, &launch_);
    }
  }

 private:
  static bool is_live(const Pointer& pointer) { return pointer.block && pointer.block->live(); }
  static bool is_certain(const Pointer& pointer) {
    return is_live(pointer) && pointer.route != Pointer::kSlot && pointer.route != Pointer::kTable &&
           pointer.block->data.holds(pointer.address);
  }
  static kernels::Elements extent(const Pointer& pointer) {
    return pointer.view ? bytes_of(*pointer.view) : elements_of({pointer.address, pointer.block->data.end});
  }

  Launch& launch_;
  Scope& scope_;
  Zones zones_;
  std::vector<std::pair<Pointer*, kernels::Word>> measured_;
  bool prepared_ = false;
};

Status inspect(Launch& launch, Scope& scope, uint64_t idle_at, const Solitude& solitude,
               const std::function<Status()>& perform) {
  Inspection inspection(launch, scope, idle_at);
  Rehearsal rehearsal = Rehearsal::kNotDone;
  {
    const StateLock lock;
    if (launch.kind == Launch::kKernel) find_pointers_in_tables(launch);
    if (!check_pointers(launch)) return kSuccess;
    inspection.add_arguments();
    if (!core->light()) test_layouts(launch, scope);
    if (core->exact() || state.checking) rehearsal = rehearse(launch);
    if (rehearsal == Rehearsal::kFaulty) return kSuccess;
    inspection.prepare();
  }
  scope.watch(launch.device, idle_at);

  const Status status = perform();
  note_launch_status(launch, status);
  const Status outcome = status ? status : wait_for_stream(launch.stream);
  if (is_sticky(outcome)) report_fault(outcome, &launch, false, rehearsal == Rehearsal::kClean && !state.checking);
  if (outcome) return status;

  const StateLock lock;
  const bool harmless = inspection.check_effects(solitude.holds());
  if (core->light()) return status;
  if (launch.kind != Launch::kGraph) inspection.check_order();
  if (harmless) test_unwritten_inputs(launch);
  spread_unwritten(launch);
  return status;
}

// For work that cannot be waited for, there are only its arguments to go by.
Status pass_through(Launch& launch, const std::function<Status()>& perform) {
  if (!state.context_lost) {
    const StateLock lock;
    if (!check_pointers(launch)) return kSuccess;
    if (state.captures && is_captured(launch)) note_captured(launch);
    for (const Pointer& pointer : launch.pointers)
      if (pointer.block && !pointer.block->exposed.by)
        pointer.block->exposed = {Scope::responsible_place().site, "a launch"};
  }
  const Status status = perform();
  return note_launch_status(launch, status), status;
}

}  // namespace

std::recursive_mutex& launch_mutex() { return immortal<std::recursive_mutex>(); }

void note_late_error(Status status) { report_fault(status, nullptr, true); }

uint64_t wait_for_device(int device, bool blame_call) {
  if (!state.may_wait()) return 0;
  const uint64_t before = [] {
    const StateLock lock;
    return state.clock;
  }();
  const OnDevice context(device);
  const Status status = driver.cuCtxSynchronize();
  report_bad_indices();
  if (is_sticky(status)) report_fault(status, nullptr, !blame_call);
  return status ? 0 : before;
}

Status wait_for_stream(Handle stream) {
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    const Status status = driver.cuStreamQuery(stream);
    const auto waited = std::chrono::steady_clock::now() - start;
    if (status != kNotReady) return status;
    if (waited > kPatience) break;
    if (waited > kSpinning) std::this_thread::sleep_for(waited / 50);
  }
  state.kernels_overlap = true;
  unchecked("what later CUDA launches write",
            "a kernel ran for over 20 seconds and may be waiting for another, so launches are no longer waited for");
  return kNotReady;
}

Status watch_launch(Launch& launch, const std::function<Status()>& perform) {
  if (core->asleep() || !is_in_primary_context(launch.device)) return perform();
  report_ignored_failures();
  note_activity();
  const std::lock_guard launches(launch_mutex());
  const Solitude solitude;
  const uint64_t idle_at = wait_for_device(launch.device);
  Scope* scope = [&] {
    const StateLock lock;
    if (!state.context_lost) find_pointers(launch);
    return Scope::innermost_call();
  }();
  if (!idle_at) return pass_through(launch, perform);
  if (scope) return inspect(launch, *scope, idle_at, solitude, perform);
  Scope own(nullptr, nullptr);
  const Status status = inspect(launch, own, idle_at, solitude, perform);
  return own.finish(), status;
}

}  // namespace tensorsan
