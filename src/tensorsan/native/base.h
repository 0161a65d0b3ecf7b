/* Settings and small tools that every part of the core shares. Needs no Python. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

#define EXIT_FINDINGS 66

typedef enum {
  ON_ERROR_STOP,  /* End the process. */
  ON_ERROR_GO_ON, /* Carry on wherever that is safe. */
  ON_ERROR_ASK,   /* Carry on until the call returns, then let Python decide. */
} OnError;

typedef struct {
  bool light;
  bool exact;
  bool sandboxed; /* This process is a throw-away copy that repeats one call. */
  OnError on_error;
  bool asleep; /* The hooks stay after `tensorsan.check` on a GPU, but nothing is guarded any more. */
  /* In a sandbox, new blocks start right after their fence, and hold this byte. */
  bool at_start;
  unsigned char filler;
} Settings;

extern Settings settings;

#ifndef __cplusplus /* Device back ends share the rest. */
#include <stdatomic.h>

/* A lock that a signal handler may take and that a forked child may simply reset. */
typedef atomic_bool Lock;

static inline void lock(Lock *held) {
  for (int spins = 0; atomic_exchange_explicit(held, true, memory_order_acquire); spins++)
    if (spins > 64) sched_yield();
}

static inline void unlock(Lock *held) { atomic_store_explicit(held, false, memory_order_release); }
#endif

static inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15u;
  return hash ^ (hash >> 29);
}

static inline uint64_t mix_pointer(uint64_t hash, const void *pointer) { return mix(hash, (uintptr_t)pointer); }

static inline uint64_t mix_text(uint64_t hash, const char *text) {
  for (; *text; text++) hash = hash * 31 + (unsigned char)*text;
  return mix(hash, 0);
}

static inline size_t round_up(size_t n, size_t power_of_two) { return (n + power_of_two - 1) & ~(power_of_two - 1); }

static inline bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }
