#include "cuda/detect/mutation.h"

#include "cuda/log/report.h"

namespace tensorsan::mutation {
namespace {

struct Baseline {
  size_t operand, job;
  std::optional<kernels::Word> digest = {};  // Once the job has run.
};

struct Baselines : std::vector<Baseline> {};

void give_up(const char* why) { unchecked("undeclared-mutation in some CUDA calls", why); }

bool has_writable_alias(const ForeignCall& call, const BlockOperand& operand) {
  return any_of(call.operands, [&](const BlockOperand& other) {
    return !operand_is_read_only(&other) && !other.is_address() &&
           range_of(other.view).overlaps(range_of(operand.view));
  });
}

}  // namespace

void prepare(ForeignCall& call, size_t index, Batch& batch, bool is_idle) {
  const BlockOperand& operand = call.operands[index];
  if (!operand_is_read_only(&operand)) return;
  if (!is_idle) return give_up(kOtherWork);
  call.attached<Baselines>().push_back({index, batch.add(kernels::kDigest, bytes_of(operand.view))});
}

void settle(ForeignCall& call, const Batch& batch, bool has_run) {
  auto& baselines = call.attached<Baselines>();
  if (!has_run) return erase_if(baselines, [](const Baseline& baseline) { return !baseline.digest; });
  for (Baseline& baseline : baselines)
    if (!baseline.digest) baseline.digest = batch[baseline.job].sum;
}

void check(const ForeignCall& call, int device) {
  Batch batch(device);
  std::vector<Baseline> checked;
  for (const Baseline& baseline : call.attached<Baselines>()) {
    const BlockOperand& operand = call.operands[baseline.operand];
    if (!operand.is_live_on(device)) continue;
    if (operand.owner->shared)
      give_up("another process has the same storage");
    else if (!has_writable_alias(call, operand))
      checked.push_back({baseline.operand, batch.add(kernels::kDigest, bytes_of(operand.view)), baseline.digest});
  }
  if (checked.empty() || !batch.run()) return;
  if (!call.exclusivity.holds()) return give_up(kOtherThread);
  for (const Baseline& baseline : checked) {
    if (batch[baseline.job].sum == baseline.digest) continue;
    const BlockOperand& operand = call.operands[baseline.operand];
    MutatedOperandEvent event = {};
    event.block = record_of(operand.owner.get());
    event.operand = operand_record(&operand);
    report(MutatedOperandEvent_schema, event, call.launch_or_null());
  }
}

void skip(const ForeignCall& call, const char* why) {
  if (!call.attached<Baselines>().empty()) give_up(why);
}

}  // namespace tensorsan::mutation
