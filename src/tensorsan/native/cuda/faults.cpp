#include "faults.h"

#include <algorithm>

#include "indices.h"
#include "pointers.h"
#include "report.h"

namespace tensorsan {
namespace {

// Illegal, misaligned, and in the wrong address space. An assert or a trap is the kernel's own way to complain.
bool is_bad_address(Status status) { return status == kIllegalAddress || status == 716 || status == 717; }

bool ends_at_fence(const Pointer& pointer) { return pointer.block && pointer.block->fenced.start; }

void report_lost_context(Status status, const Launch* launch, bool late) {
  report_bad_indices();
  if (state.context_lost.exchange(true) || !is_bad_address(status)) return;
  report(Severity::kError, "cuda-fault", nullptr, [&](Fields& f) {
    f.launch(launch).text("reason", error_text(status)).number("late", late);
    if (!launch) return;
    f.number("fenced", std::any_of(launch->pointers.begin(), launch->pointers.end(), ends_at_fence));
    f.block("truncated", truncated_pointer(*launch));
    core->json_open("blocks", '[');
    for (const Pointer& pointer : launch->pointers)
      if (pointer.route != Pointer::kTable && pointer.route != Pointer::kSlot) f.block(nullptr, pointer.block.get());
    core->json_close(']');
  });
}

}  // namespace

void report_fault(Status status, const Launch& launch) { report_lost_context(status, &launch, false); }
void note_late_error(Status status) { report_lost_context(status, nullptr, true); }

uint64_t wait_for_device(int device, const Order::Stream* own, bool blame_call) {
  const StateLock lock;
  if (!state.may_wait()) return 0;
  const uint64_t before = state.clock;
  const Status status = wait_for_streams(device, own);
  report_bad_indices();
  if (is_sticky(status)) report_lost_context(status, nullptr, !blame_call);
  return status ? 0 : before;
}

}  // namespace tensorsan
