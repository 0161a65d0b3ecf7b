#include "wide_hooks.h"

namespace tensorsan {

void order_all_work() {
  const StateLock lock;
  state.order.finished_everything();
}

Status between_all_work(const std::function<Status()>& perform) {
  order_all_work();
  const Status status = perform();
  order_all_work();
  return status;
}

Status orders_all_work(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d) {
  const Status status = call.original(a, b, c, d);
  if (!status) order_all_work();
  return status;
}

Status events_done(const Call& call, float* milliseconds, Handle start, Handle end) {
  const Status status = call.original(milliseconds, start, end);
  if (const StateLock lock; !status) {
    state.order.finished_event(start);
    state.order.finished_event(end);
  }
  return status;
}

}  // namespace tensorsan
