#include "cuda/driver/core.h"

namespace tensorsan {

const DeviceCore* core;

Place current_place() {
  Place place;
  place.site = core->current_site(&place.call);
  return place;
}

}  // namespace tensorsan

// The core's headers declare these, but its library does not export them. So they are reached through the table.
using tensorsan::core;

void unchecked(const char* what, const char* why) { core->unchecked(what, why); }
int64_t view_numel(const View* view) { return core->view_numel(view); }
Span view_span(const View* view) { return core->view_span(view); }
bool view_is_contiguous(const View* view) { return core->view_is_contiguous(view); }
bool view_is_solid(const View* view) { return core->view_is_solid(view); }
bool view_equal(const View* a, const View* b) { return core->view_equal(a, b); }
uint64_t view_layout_hash(const View* view) { return core->view_layout_hash(view); }
