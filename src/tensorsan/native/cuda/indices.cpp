#include "indices.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "faults.h"
#include "report.h"
#include "torch_streams.h"

namespace tensorsan {
namespace {

constexpr size_t kChecksKept = 4096;  // More than a GPU's queue of launches holds.
constexpr unsigned kThreads = 256, kMaxBlocks = 256;

enum class Axis { kEach, kFirst, kGiven, kFlat, kClasses };

// The indexed tensor is always the first argument, and a given dimension the second.
struct Rule {
  Axis axis;
  int indices;
  bool wraps;  // Negative indices count from the end.
  int ignored = -1;
};

// By name, without "aten::" and an in-place operator's underscore.
const Rule* rule_for(std::string_view name) {
  static const auto& rules = *new std::unordered_map<std::string_view, Rule>{
      {"index", {Axis::kEach, 1, true}},
      {"index_put", {Axis::kEach, 1, true}},
      {"_index_put_impl", {Axis::kEach, 1, true}},
      {"embedding", {Axis::kFirst, 1, false}},
      {"_embedding_bag", {Axis::kFirst, 1, false}},
      {"_embedding_bag_forward_only", {Axis::kFirst, 1, false}},
      {"gather", {Axis::kGiven, 2, false}},
      {"scatter", {Axis::kGiven, 2, false}},
      {"scatter_add", {Axis::kGiven, 2, false}},
      {"scatter_reduce", {Axis::kGiven, 2, false}},
      {"index_select", {Axis::kGiven, 2, false}},
      {"index_add", {Axis::kGiven, 2, false}},
      {"index_copy", {Axis::kGiven, 2, false}},
      {"index_reduce", {Axis::kGiven, 2, false}},
      {"index_fill", {Axis::kGiven, 2, true}},
      {"take", {Axis::kFlat, 1, true}},
      {"put", {Axis::kFlat, 1, true}},
      {"nll_loss_forward", {Axis::kClasses, 1, false, 4}},
      {"nll_loss2d_forward", {Axis::kClasses, 1, false, 4}},
  };
  if (name.substr(0, 6) != "aten::") return nullptr;
  const auto found = rules.find(name.substr(6, name.size() - 6 - (name.back() == '_')));
  return found == rules.end() ? nullptr : &found->second;
}

struct Check {
  Place place;
  int device, dim;  // `dim` is -1 for the flattened tensor.
  const char* name;
  View indices, indexed;
  int64_t low, high;
};

struct Checks : std::vector<Check> {
  Checks() : vector(kChecksKept) {}
  uint64_t tickets = 0;
};

std::atomic<volatile kernels::BadIndex*> verdicts[kMaxDevices];
std::atomic<int> devices_in_use;

void report_index(const Check& check, const kernels::BadIndex& bad) {
  report(
      Severity::kError, "cuda-index", check.place.site == current_place().site ? nullptr : check.place.site,
      [&](Fields& f) {
        f.text("operator", check.place.by)
            .text("name", check.name)
            .view("indices", check.indices)
            .view("indexed", check.indexed);
        f.number("dim", check.dim).number("low", check.low).number("high", check.high).number("device", check.device);
        f.number("position", bad.position).number("value", bad.value);
      });
}

void start_check(const Check& check, int64_t ignored, bool on_host) {
  kernels::IndexCheck job = {each_element(check.indices), check.low, check.high, ignored, 0, nullptr, nullptr};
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

}  // namespace

void check_indices(const DeviceCall& call) {
  const Rule* rule = rule_for(call.name);
  const Operand *first = call.operands, *end = first + call.operand_count;
  if (!rule || first == end || first->position || first->device == DEVICE_HOST || state.context_lost) return;
  if (state.captures || (OnDevice(first->device), is_capturing(current_stream(first->device))))
    return unchecked("indices inside CUDA graphs", "nothing may be added to a graph while it is captured");
  const View& indexed = first->view;
  // With an empty result torch launches nothing, and so accepts any index.
  if (std::any_of(first, end, [](const Operand& tensor) {
        return tensor.condition == OPERAND_MISFIT || !view_numel(&tensor.view);
      }))
    return;
  int masked_dims = 0;
  for (const Operand* tensor = first; tensor < end; ++tensor) {
    const View& indices = tensor->view;
    if (tensor->position != rule->indices) continue;
    if (!indices.dtype->is_index) masked_dims += indices.ndim - 1;
    if (!indices.dtype->is_index || indices.dtype->itemsize < 4) continue;
    int64_t dim = rule->axis == Axis::kEach    ? tensor->item + masked_dims
                  : rule->axis == Axis::kGiven ? call.numbers[1]
                                               : rule->axis == Axis::kClasses && indexed.ndim > 1;
    if (dim < 0) dim += std::max(indexed.ndim, 1);
    if (dim < 0 || dim >= std::max(indexed.ndim, 1)) return;  // torch raises its own error.
    const bool flat = rule->axis == Axis::kFlat || !indexed.ndim;
    const int64_t size = flat ? view_numel(&indexed) : indexed.sizes[dim];
    const Check check = {
        {call.site, call.name},  first->device, flat ? -1 : static_cast<int>(dim), tensor->name, indices, indexed,
        rule->wraps ? -size : 0, size - 1};
    // Only indexing takes indices from the host. Any other mix of devices is refused by torch.
    if (tensor->device == first->device || (tensor->device == DEVICE_HOST && rule->axis == Axis::kEach))
      start_check(check, rule->ignored < 0 ? 0 : call.numbers[rule->ignored], tensor->device == DEVICE_HOST);
  }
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
