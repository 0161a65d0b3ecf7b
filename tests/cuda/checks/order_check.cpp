// Compares the vector clocks with a plain graph of dependencies, on random programs with uses, frees and short-lived
// streams.
#include <bitset>
#include <random>

#include "check.h"
#include "cuda/driver/order.cpp"

using tensorsan::Order;
using Work = std::bitset<128>;

constexpr int kStreams = 5, kEvents = 3, kSteps = 100;
constexpr Order::Kind kKinds[kStreams] = {Order::Kind::kLegacy, Order::Kind::kBlocking, Order::Kind::kBlocking,
                                          Order::Kind::kNonBlocking, Order::Kind::kNonBlocking};

// A block that every piece of work so far has used, as torch sees it when it is freed.
struct Freed {
  int home;
  size_t uses;
  Work awaited;  // By the events that torch records in the streams of record_stream.
  Work covered;  // The clocks' answer to the same question.
};

int answers[2][2];  // For uses and for frees, how often each was unordered and ordered.

bool agrees_on(unsigned seed) {
  std::mt19937 random(seed);
  Order order;
  Order::Stream* streams[kStreams];
  Work before[kStreams], events[kEvents], done;  // The work that each is sure to follow.
  std::vector<Order::Moment> moments;
  std::vector<Freed> frees;
  for (int s = 0; s < kStreams; ++s) streams[s] = &order.add(0, &streams[s], kKinds[s]);
  for (int e = 0; e < kEvents; ++e) order.record(&events[e], *streams[3]);
  const auto catch_up = [&](int s) -> Work& {
    for (int other = 0; other < 3 && s < 3; ++other)
      if ((s == 0) != (other == 0)) before[s] |= before[other];
    return before[s];
  };

  for (int step = 0; step < kSteps; ++step) {
    const int s = random() % kStreams, e = random() % kEvents, action = random() % 22;
    if (action < 9) {
      catch_up(s).set(moments.size());
      moments.push_back(order.submit(*streams[s]));
    } else if (action < 13) {
      events[e] = catch_up(s);
      order.record(&events[e], *streams[s]);
    } else if (action < 17) {
      before[s] |= events[e];
      order.wait(*streams[s], &events[e]);
    } else if (action == 17) {
      done |= events[e];
      order.finished_event(&events[e]);
    } else if (action == 18) {
      done |= catch_up(s);
      order.finished(*streams[s]);
    } else if (action == 19) {
      Freed freed = {s, moments.size(), {}, {}};
      std::vector<Order::Stream*> recorded;
      for (int other = 0; other < kStreams; ++other) {
        if (random() % 4) continue;
        recorded.push_back(streams[other]);
        freed.awaited |= catch_up(other);
        order.record(&frees, *streams[other]);
      }
      for (size_t work = 0; work < freed.uses; ++work)
        freed.covered[work] = order.precedes_any(moments[work], recorded);
      frees.push_back(freed);
    }
    if (action < 20) continue;
    for (size_t work = 0; work < moments.size(); ++work) {
      const bool expected = (catch_up(s) | done)[work], precedes = order.precedes(moments[work], *streams[s]);
      if (precedes != expected) return false;
      ++answers[0][expected];
      for (const Freed& freed : frees) {
        if (freed.home != s || work >= freed.uses) continue;
        if ((precedes || freed.covered[work]) != (expected || freed.awaited[work])) return false;
        if (!expected) ++answers[1][freed.awaited[work]];
      }
    }
    order.submit(*streams[s]);
    catch_up(s);
  }
  return true;
}

// Each new stream follows the one before it, and nothing else does.
bool clocks_stay_short() {
  Order order;
  int keys[3];
  Order::Stream& bystander = order.add(0, &keys[0], Order::Kind::kNonBlocking);
  const Order::Moment first = order.submit(order.add(0, &keys[1], Order::Kind::kNonBlocking));
  order.record(&keys[2], *order.find(&keys[1]));
  for (int i = 0; i < 50'000; ++i) {
    Order::Stream& last = *order.find(&keys[1]);
    order.forget(&keys[1]);
    order.vacate(last);
    Order::Stream& next = order.add(0, &keys[1], Order::Kind::kNonBlocking);
    order.wait(next, &keys[2]);
    const Order::Moment moment = order.submit(next);
    order.record(&keys[2], next);
    if (!order.precedes(first, next) || order.precedes(moment, bystander) || next.clock.size() > 2 * Order::kVacantKept)
      return false;
  }
  return true;
}

int main() {
  for (unsigned seed = 0; seed < 600; ++seed) CHECK(agrees_on(seed));
  for (const auto& [unordered, ordered] : answers) CHECK(unordered > 1000 && ordered > 1000);
  CHECK(clocks_stay_short());
}
