// Compares the vector clocks with a plain graph of dependencies, on random programs.
#include <bitset>
#include <cstdio>
#include <random>

#include "order.h"

using tensorsan::Order;
using Work = std::bitset<128>;

constexpr int kStreams = 5, kEvents = 3, kSteps = 100;
constexpr Order::Kind kKinds[kStreams] = {Order::Kind::kLegacy, Order::Kind::kBlocking, Order::Kind::kBlocking,
                                          Order::Kind::kNonBlocking, Order::Kind::kNonBlocking};

int main() {
  int ordered = 0, unordered = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Order order;
    Order::Stream *streams[kStreams];
    Work before[kStreams], events[kEvents], done;  // The work that each is sure to follow.
    std::vector<Order::Moment> moments;
    for (int s = 0; s < kStreams; ++s) streams[s] = &order.add(0, &streams[s], kKinds[s]);
    for (int e = 0; e < kEvents; ++e) order.record(&events[e], *streams[3]);
    const auto catch_up = [&](int s) -> Work & {
      for (int other = 0; other < 3 && s < 3; ++other)
        if ((s == 0) != (other == 0)) before[s] |= before[other];
      return before[s];
    };

    for (int step = 0; step < kSteps; ++step) {
      const int s = random() % kStreams, e = random() % kEvents, action = random() % 20;
      if (action < 9) catch_up(s).set(moments.size()), moments.push_back(order.submit(*streams[s]));
      if (action >= 9 && action < 13) events[e] = catch_up(s), order.record(&events[e], *streams[s]);
      if (action >= 13 && action < 17) before[s] |= events[e], order.wait(*streams[s], &events[e]);
      if (action == 17) done |= events[e], order.finished_event(&events[e]);
      if (action == 18) done |= catch_up(s), order.finished(*streams[s]);
      if (action != 19) continue;
      for (size_t work = 0; work < moments.size(); ++work) {
        const bool expected = (catch_up(s) | done)[work];
        if (order.precedes(moments[work], *streams[s]) != expected) return printf("seed %u differs\n", seed), 1;
        ++(expected ? ordered : unordered);
      }
      order.submit(*streams[s]), catch_up(s);
    }
  }
  printf("%d %d\n", ordered, unordered);
}
