// Writes the events of base/schema.h to the core's log. tensorsan.diagnose.cuda turns them into findings.
#pragma once

#include "cuda/memory/launch.h"

namespace tensorsan {

// It is not set for a null block. Needs the state lock.
AllocationRecord record_of(const Block* block);

// For the events that derive from CudaDamage.
template <class Damage>
Damage damage_event(const Block& block, Range range, bool is_write) {
  Damage event = {};
  event.block = record_of(&block);
  event.address = as_pointer(range.start);
  event.bytes = range.end - range.start;
  event.write = is_write;
  return event;
}

// Records the evidence, with the launch if there is one. An error may end the process here.
void report(const Schema& schema, EvidenceEvent& evidence, const Launch* launch);

// The struct of each kind of evidence starts with the fields of EvidenceEvent.
template <class Evidence>
void report(const Schema& schema, Evidence event, const Launch* launch) {
  static_assert(offsetof(Evidence, title) == offsetof(EvidenceEvent, title));
  report(schema, reinterpret_cast<EvidenceEvent&>(event), launch);
}

}  // namespace tensorsan
