#include "cuda/detect/index_rules.h"

#include <string_view>
#include <unordered_map>

namespace tensorsan {
namespace {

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

}  // namespace

bool indexes_on_device(const DeviceCall& call) {
  return rule_for(call.name) && call.operand_count && !call.operands->position && !operand_is_on_host(call.operands);
}

std::vector<IndexLimits> index_limits(const DeviceCall& call) {
  const Rule& rule = *rule_for(call.name);
  const View& indexed = call.operands->view;
  // With an empty result torch launches nothing, and so accepts any index.
  const auto is_void = [](const Operand& each) { return each.condition == OPERAND_MISFIT || !view_numel(&each.view); };
  if (any_of(OperandsOf{call}, is_void)) return {};
  std::vector<IndexLimits> limits;
  int masked_dims = 0;
  for (const Operand& tensor : OperandsOf{call}) {
    if (tensor.position != rule.indices) continue;
    const DType& dtype = *tensor.view.dtype;
    if (!dtype.is_index) masked_dims += tensor.view.ndim - 1;
    if (!dtype.is_index || dtype.itemsize < 4) continue;
    int64_t dim = rule.axis == Axis::kEach    ? tensor.item + masked_dims
                  : rule.axis == Axis::kGiven ? call.numbers[1]
                                              : rule.axis == Axis::kClasses && indexed.ndim > 1;
    if (dim < 0) dim += std::max(indexed.ndim, 1);
    if (dim < 0 || dim >= std::max(indexed.ndim, 1)) break;  // torch raises its own error.
    // Only indexing takes indices from the host. Any other mix of devices is refused by torch.
    if (tensor.device != call.operands->device && !(operand_is_on_host(&tensor) && rule.axis == Axis::kEach)) continue;
    const bool is_flat = rule.axis == Axis::kFlat || !indexed.ndim;
    const int64_t size = is_flat ? view_numel(&indexed) : indexed.sizes[dim];
    const int64_t ignored = rule.ignored < 0 ? 0 : call.numbers[rule.ignored];
    limits.push_back({&tensor, is_flat ? -1 : static_cast<int>(dim), rule.wraps ? -size : 0, size - 1, ignored});
  }
  return limits;
}

}  // namespace tensorsan
