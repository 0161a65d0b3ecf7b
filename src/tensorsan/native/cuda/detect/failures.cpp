#include "cuda/detect/failures.h"

#include "cuda/driver/libraries.h"
#include "cuda/log/report.h"
#include "cuda/memory/foreign_call.h"

namespace tensorsan {
namespace {

constexpr size_t kFailuresKept = 16;

struct Failure {
  Launch launch;
  Status status;
  Place place;
  void* thread;
  bool in_call;    // The foreign call that made it is still running, and may deal with it.
  bool is_hidden;  // Its error is kept by a runtime whose cudaGetLastError is not seen.
  bool fetched = false;
};

struct Failures : std::vector<Failure> {};
std::atomic<bool> any_failures;

// Takes out the failures that `is_settled` accepts.
template <class Predicate>
void settle(Predicate is_settled) {
  if (!any_failures) return;
  const StateLock lock;
  auto& failures = immortal<Failures>();
  void* const thread = responsible_thread();
  for (auto next = failures.begin(); next != failures.end();)
    next = is_settled(*next, next->thread == thread) ? failures.erase(next) : next + 1;
  any_failures = !failures.empty();
}

void report_failure(const Failure& failure, const Site* culprit) {
  const Launch& launch = failure.launch;
  const auto stranger =
      find_if(launch.pointers, [&](const Pointer& each) { return each.block && each.block->device != launch.device; });
  CudaRefusedEvent event = {};
  event.culprit = culprit;
  if (stranger != launch.pointers.end()) event.block = record_of(stranger->block.get());
  event.status = failure.status;
  event.reason = launch.through_runtime ? runtime.cudaGetErrorString(failure.status) : error_text(failure.status);
  event.fetched = failure.fetched;
  report(CudaRefusedEvent_schema, event, &launch);
}

void give_up() {
  unchecked("whether some refused launches were noticed", "their library has a CUDA runtime of its own");
}

bool is_second_try(const Launch& failed, const Launch& launch) {
  const auto same = [](const Pointer& a, const Pointer& b) { return a.address == b.address; };
  return failed.function == launch.function && std::equal(failed.pointers.begin(), failed.pointers.end(),
                                                          launch.pointers.begin(), launch.pointers.end(), same);
}

}  // namespace

bool has_failures() { return any_failures; }

void note_launch_status(const Launch& launch, Status status) {
  settle([&](const Failure& failure, bool own) {
    return own && failure.in_call && is_second_try(failure.launch, launch);
  });
  if (!status || is_sticky(status) || launch.kind != Launch::kKernel) return;
  const bool is_hidden = !launch.through_runtime && has_own_runtime(launch.caller);
  const StateLock lock;
  const bool in_call = responsible_call();
  // The driver keeps no last error, so outside a call that we see there is no telling what became of the status.
  if (!in_call && is_hidden) return give_up();
  if ((!in_call && !launch.through_runtime) || immortal<Failures>().size() == kFailuresKept) return;
  immortal<Failures>().push_back({launch, status, responsible_place(), responsible_thread(), in_call, is_hidden});
  any_failures = true;
}

void note_error_fetched(Status status) {
  if (!status) return;
  settle([](Failure& failure, bool own) {
    if (own) failure.fetched = true;
    return own && !failure.in_call;
  });
}

void judge_failures_of_call(const DeviceOutcome& outcome) {
  settle([&](Failure& failure, bool own) {
    if (!own || !failure.in_call) return false;
    failure.in_call = false;
    if (outcome.raised || (outcome.signals_failure && !outcome.discarded)) return true;
    const bool status_dropped = outcome.discarded && outcome.status == failure.status;
    if (failure.is_hidden && !status_dropped) {
      give_up();
      return true;
    }
    // The runtime keeps its last error, so a later call may still ask for it.
    if (!failure.fetched && failure.launch.through_runtime) return false;
    if (!failure.fetched || status_dropped) report_failure(failure, nullptr);
    return true;
  });
}

void report_ignored_failures(bool of_every_thread) {
  settle([&](const Failure& failure, bool own) {
    const bool is_ignored = (own || of_every_thread) && !failure.in_call;
    if (is_ignored) report_failure(failure, failure.place.site);
    return is_ignored;
  });
}

}  // namespace tensorsan
