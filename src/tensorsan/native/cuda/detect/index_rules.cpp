#include "cuda/detect/index_rules.h"

#include <string_view>
#include <unordered_map>

namespace tensorsan {
namespace {

// As `Indexing` in rules/indexing.py.
struct Rule {
  Axis axis;
  int indices;
  bool wraps;  // Negative indices count from the end.
  int ignored;
};

// By name, without "aten::" and an in-place operator's underscore.
const Rule* rule_for(std::string_view name) {
  static const auto& rules = *new std::unordered_map<std::string_view, Rule>{INDEXING_OPERATORS};
  if (name.substr(0, 6) != "aten::") return nullptr;
  const auto found = rules.find(name.substr(6, name.size() - 6 - (name.back() == '_')));
  // On a GPU, `one_hot` leaves its indices to `scatter_`.
  return found == rules.end() || found->second.axis == AXIS_COUNT ? nullptr : &found->second;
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
    int64_t dim = rule.axis == AXIS_EACH    ? tensor.item + masked_dims
                  : rule.axis == AXIS_GIVEN ? call.numbers[1]
                                            : rule.axis == AXIS_CLASSES && indexed.ndim > 1;
    if (dim < 0) dim += std::max(indexed.ndim, 1);
    if (dim < 0 || dim >= std::max(indexed.ndim, 1)) break;  // torch raises its own error.
    // Only indexing takes indices from the host. Any other mix of devices is refused by torch.
    if (tensor.device != call.operands->device && !(operand_is_on_host(&tensor) && rule.axis == AXIS_EACH)) continue;
    const bool is_flat = rule.axis == AXIS_FLAT || !indexed.ndim;
    const int64_t size = is_flat ? view_numel(&indexed) : indexed.sizes[dim];
    const int64_t ignored = rule.ignored < 0 ? 0 : call.numbers[rule.ignored];
    limits.push_back({&tensor, is_flat ? -1 : static_cast<int>(dim), rule.wraps ? -size : 0, size - 1, ignored});
  }
  return limits;
}

}  // namespace tensorsan
