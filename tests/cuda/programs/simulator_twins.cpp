// Twins for the simulator's own checks. Each takes two addresses of 32-bit words.
#include <cstdint>

static volatile int32_t &word(void **args, int index) { return **static_cast<volatile int32_t **>(args[index]); }

extern "C" void copy(void **args, const unsigned *) { word(args, 1) = word(args, 0); }

extern "C" void receive(void **args, const unsigned *) {
  while (!word(args, 0)) {
  }
  copy(args, nullptr);
}
