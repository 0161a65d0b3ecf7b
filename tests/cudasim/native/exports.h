// For the generated lists of all the functions that NVIDIA's libraries export.
#pragma once

extern "C" int cudasim_refuse(const char* function);
extern "C" bool cudasim_exchange_per_thread_default(bool per_thread);

// No function with a per-thread form takes a float or more words than these, so one signature forwards them all.
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l
#pragma GCC diagnostic ignored "-Wunused-parameter"

// Weak, so that a simulated function takes its place.
#define REFUSED(name) \
  extern "C" __attribute__((weak)) int name(PARAMETERS) { return cudasim_refuse(#name); }

#define PER_THREAD(name, plain)                                     \
  extern "C" int name(PARAMETERS) {                                 \
    const bool earlier = cudasim_exchange_per_thread_default(true); \
    const int result = plain(ARGUMENTS);                            \
    return cudasim_exchange_per_thread_default(earlier), result;    \
  }
