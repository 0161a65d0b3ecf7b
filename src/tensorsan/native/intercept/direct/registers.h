/* Stands between a caller and a C++ function of any signature, and says where the C++ ABI puts its arguments. */
#pragma once

#include "base/base.h"

#define ENTRY_COUNT 2048
#define ENTRY_BYTES 16
#define WORD_REGISTERS 8 /* x86-64 uses six. */
#define REAL_REGISTERS 8

/* A call's arguments, as they were passed. The assembly code knows this layout. */
typedef struct {
  uint64_t words[WORD_REGISTERS], reals[REAL_REGISTERS];
  const uint64_t *stack;
  void *result;         /* Where an object is to be returned, if the function returns one. */
  uint64_t returned[3]; /* Two integer registers, and one for a real number. */
} Registers;

/* Entry point n, at registers_entries + n * ENTRY_BYTES, calls `direct_enter` and returns what is then in `returned`.
 */
extern const char registers_entries[];
void direct_enter(Registers *registers, size_t index);
/* Calls the function with these arguments, and fills in `returned`. */
void registers_forward(Registers *registers, void *function, size_t stack_words);

/* Where those two calls return to. */
extern const char registers_entered[], registers_forwarded[];

typedef enum {
  PASSED_WORD, /* An integer, a reference, a small struct, or the address of an object with a destructor. */
  PASSED_REAL,
  PASSED_TWO_WORDS,   /* A struct of two integers or pointers. */
  PASSED_THREE_WORDS, /* And of three. */
} Passing;

enum { IN_WORDS, IN_REALS, ON_STACK };

typedef struct {
  uint8_t area, index;
  bool is_address; /* The caller has made a copy, and this is its address. */
} Slot;

/* How much of each area the arguments so far have taken. */
typedef struct {
  uint8_t words, reals, stack;
} Taken;

Taken registers_start(bool returns_object);
Slot registers_take(Taken *taken, Passing passing);

static inline const void *registers_at(const Registers *registers, Slot slot) {
  const uint64_t *area = slot.area == IN_WORDS   ? registers->words
                         : slot.area == IN_REALS ? registers->reals
                                                 : registers->stack;
  return slot.is_address ? (const void *)area[slot.index] : &area[slot.index];
}
