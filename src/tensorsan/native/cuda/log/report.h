// ChangeMeter events to the core's log. tensorsan.diagnose.cuda turns them into findings.
#pragma once

#include <functional>

#include "cuda/memory/foreign_call.h"

namespace tensorsan {

struct Fields {
  Fields& text(const char* key, const char* value);
  Fields& number(const char* key, int64_t value);
  Fields& site(const char* key, const Site* value);
  Fields& view(const char* key, const View& value);
  Fields& range(const char* key, Range value);
  Fields& block(const char* key, const Block* value);
  Fields& stream(const char* key, const Order::Stream& value);
  Fields& launch(const Launch* value);
};

void describe_argument(Fields& fields, const BlockOperand& operand, bool is_declared);

enum class Severity { kWarning, kError };

// `culprit` is null for the line that is running. An error may end the process here.
void report(Severity severity, const char* type, const Site* culprit, const std::function<void(Fields&)>& describe);

}  // namespace tensorsan
