/* Small tools that every part of the core shares. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define EXIT_FINDINGS 66

/* The layers that do not include Python.h only pass these on. */
typedef struct _object PyObject;
typedef struct _ts PyThreadState;

/* Marks a function that runs when the library is loaded. */
#define AT_LOAD __attribute__((constructor))
#define UNUSED __attribute__((unused))

#ifndef __cplusplus /* Device back ends share the rest. */
#include <stdatomic.h>

/* A spin lock. Waiting for it is signal-safe, and a forked child may simply unlock it. */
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

/* A pointer's place in an array that serves as a hash table. */
#define SLOT(table, pointer) (&(table)[mix_pointer(0, pointer) % COUNT(table)])

static inline uint64_t mix_text(uint64_t hash, const char *text) {
  for (; *text; text++) hash = hash * 31 + (unsigned char)*text;
  return mix(hash, 0);
}

static inline size_t round_up(size_t n, size_t power_of_two) { return (n + power_of_two - 1) & ~(power_of_two - 1); }

static inline bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }
