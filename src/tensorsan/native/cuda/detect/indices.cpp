#include "cuda/detect/indices.h"

#include "cuda/detect/index_rules.h"
#include "cuda/driver/torch_streams.h"
#include "cuda/log/report.h"
#include "cuda/memory/scanner.h"

namespace tensorsan {
namespace {

constexpr size_t kChecksKept = 4096;  // More than a GPU's queue of launches holds.
constexpr unsigned kThreads = 256, kMaxBlocks = 256;

struct Check {
  Place place;
  int device, dim;  // `dim` is -1 for the flattened tensor.
  const char* name;
  View indices, indexed;
  int64_t low, high, ignored;
  const Site *made = nullptr, *indexed_made = nullptr;
};

struct Checks : std::vector<Check> {
  Checks() : vector(kChecksKept) {}
  uint64_t tickets = 0;
};

std::atomic<volatile kernels::BadIndex*> verdicts[kMaxDevices];
std::atomic<int> devices_in_use;

void report_index(const Check& check, const kernels::BadIndex& bad) {
  CudaIndexEvent event = {};
  event.culprit = check.place.site == current_place().site ? nullptr : check.place.site;
  event.device = gpu_of(check.device);
  event.operator_ = check.place.call;
  event.name = check.name;
  event.indices = &check.indices;
  event.indexed = &check.indexed;
  event.dim = check.dim;
  event.low = check.low;
  event.high = check.high;
  event.position = bad.position;
  event.value = bad.value;
  // Only a loss has a label to ignore. For the others, `ignored` is 0, which is in range anyway.
  if (check.ignored) event.ignored = some_int(check.ignored);
  event.made = check.made;
  event.indexed_made = check.indexed_made;
  report(CudaIndexEvent_schema, event, nullptr);
}

const Site* made_at(const View& view) {
  const BlockPtr block = live_block_at(address_of(view.data));
  return block ? block->allocation.made.site : nullptr;
}

void start_check(Check check, bool on_host) {
  check.made = made_at(check.indices);
  check.indexed_made = made_at(check.indexed);
  kernels::IndexCheck job = {each_element(check.indices), check.low, check.high, check.ignored, 0, nullptr, nullptr};
  if (on_host) {
    kernels::Word claimed = 0;
    kernels::BadIndex bad = {};
    job.claimed = &claimed;
    job.result = &bad;
    kernels::check_indices(job, 0, 1);
    if (claimed) report_index(check, bad);
    return;
  }
  const Tools* tools = tools_for(check.device);
  if (!tools) return;
  auto& checks = immortal<Checks>();
  job.ticket = ++checks.tickets;
  job.claimed = reinterpret_cast<kernels::Word*>(tools->claimed);
  job.result = tools->bad_index;
  checks[job.ticket % kChecksKept] = check;
  verdicts[check.device] = tools->bad_index;
  devices_in_use = std::max<int>(devices_in_use, check.device + 1);
  const OnDevice context(check.device);
  const auto blocks = static_cast<unsigned>(std::min<kernels::Word>(job.indices.count / kThreads + 1, kMaxBlocks));
  void* arguments[] = {&job};
  driver.cuLaunchKernel(tools->check_indices, blocks, 1, 1, kThreads, 1, 1, 0, current_stream(check.device), arguments,
                        nullptr);
}

bool is_being_captured(int device) {
  if (state.captures) return true;
  const OnDevice context(device);
  return is_capturing(current_stream(device));
}

}  // namespace

void check_indices(const DeviceCall& call) {
  if (!indexes_on_device(call) || state.context_lost) return;
  const Operand& indexed = call.operands[0];
  if (is_being_captured(indexed.device))
    return unchecked("indices inside CUDA graphs", "nothing may be added to a graph while it is captured");
  for (const auto& [indices, dim, low, high, ignored] : index_limits(call)) {
    const Check check = {
        {call.site, call.name}, indexed.device, dim, indices->name, indices->view, indexed.view, low, high, ignored};
    start_check(check, operand_is_on_host(indices));
  }
}

void check_given_indices(const DeviceIndices* given) {
  report_bad_indices();
  const StateLock lock;
  if (state.context_lost) return;
  start_check({given->place, given->device, given->dim, given->name, given->indices, given->indexed, given->low,
               given->high, given->ignored},
              false);
}

void report_bad_indices() {
  for (int device = 0; device < devices_in_use; ++device) {
    volatile kernels::BadIndex* verdict = verdicts[device];
    if (!verdict || !verdict->ticket) continue;
    const StateLock lock;
    const kernels::BadIndex bad = {verdict->ticket, verdict->position, verdict->value};
    verdict->ticket = 0;
    if (bad.ticket) report_index(immortal<Checks>()[bad.ticket % kChecksKept], bad);
  }
}

void wait_for_index_checks() {
  for (int device = 0; device < devices_in_use; ++device)
    if (verdicts[device]) wait_for_device(device, nullptr);
}

}  // namespace tensorsan
