/* By the System V ABI for AMD64, section 3.2.3, and by AAPCS64, section 6.8. */
#include "intercept/direct/registers.h"

#include "intercept/assembly.h"

_Static_assert(offsetof(Registers, reals) == 64 && offsetof(Registers, stack) == 128 &&
                   offsetof(Registers, result) == 136 && offsetof(Registers, returned) == 144 &&
                   sizeof(Registers) <= 176,
               "the assembly code has these offsets");

// clang-format off
#if defined(__x86_64__)

#define IS_SYSTEM_V true
#define USED_WORD_REGISTERS 6
#define OPEN_FRAME "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"
#define CLOSE_FRAME "leave\n .cfi_def_cfa %rsp, 8\n ret\n"

__asm__(
  BEGIN(registers_entries)
  ".set index, 0\n .rept " NUMBER(ENTRY_COUNT) "\n"
  "endbr64\n mov $index, %r11d\n jmp registers_save\n .balign " NUMBER(ENTRY_BYTES) "\n"
  ".set index, index + 1\n .endr\n"
  END(registers_entries)

  BEGIN(registers_save) OPEN_FRAME "sub $176, %rsp\n"
  "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n mov %rdx, 16(%rsp)\n mov %rcx, 24(%rsp)\n mov %r8, 32(%rsp)\n mov %r9, 40(%rsp)\n"
  ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movq %xmm\\n, 64 + 8 * \\n(%rsp)\n .endr\n"
  "lea 16(%rbp), %rax\n mov %rax, 128(%rsp)\n mov %rdi, 136(%rsp)\n"
  "mov %rsp, %rdi\n mov %r11, %rsi\n call direct_enter\n" LABEL(registers_entered)
  "mov 144(%rsp), %rax\n mov 152(%rsp), %rdx\n movq 160(%rsp), %xmm0\n"
  CLOSE_FRAME END(registers_save)

  BEGIN(registers_forward) OPEN_FRAME "push %rdi\n push %rdi\n mov %rdi, %rax\n mov %rsi, %r11\n"
  /* The stack stays aligned to 16 bytes. */
  "test %rdx, %rdx\n jz 3f\n mov 128(%rax), %rcx\n test $1, %dl\n jz 2f\n push %rdx\n"
  "2: push -8(%rcx, %rdx, 8)\n dec %rdx\n jnz 2b\n"
  "3: mov (%rax), %rdi\n mov 8(%rax), %rsi\n mov 16(%rax), %rdx\n mov 24(%rax), %rcx\n mov 32(%rax), %r8\n mov 40(%rax), %r9\n"
  ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n movq 64 + 8 * \\n(%rax), %xmm\\n\n .endr\n"
  "call *%r11\n" LABEL(registers_forwarded)
  "mov -8(%rbp), %rcx\n mov %rax, 144(%rcx)\n mov %rdx, 152(%rcx)\n movq %xmm0, 160(%rcx)\n"
  CLOSE_FRAME END(registers_forward)
);

#else

#define IS_SYSTEM_V false
#define USED_WORD_REGISTERS 8
#define OPEN_FRAME "stp x29, x30, [sp, #-32]!\n .cfi_def_cfa_offset 32\n .cfi_offset x29, -32\n .cfi_offset x30, -24\n" \
  "mov x29, sp\n .cfi_def_cfa_register x29\n"
#define CLOSE_FRAME "mov sp, x29\n ldp x29, x30, [sp], #32\n .cfi_def_cfa sp, 0\n .cfi_restore x29\n .cfi_restore x30\n ret\n"
#define EACH_PAIR(instruction, base) \
  instruction " x0, x1, [" base "]\n" instruction " x2, x3, [" base ", #16]\n" \
  instruction " x4, x5, [" base ", #32]\n" instruction " x6, x7, [" base ", #48]\n" \
  instruction " d0, d1, [" base ", #64]\n" instruction " d2, d3, [" base ", #80]\n" \
  instruction " d4, d5, [" base ", #96]\n" instruction " d6, d7, [" base ", #112]\n"

__asm__(
  BEGIN(registers_entries)
  ".set index, 0\n .rept " NUMBER(ENTRY_COUNT) "\n"
  "hint 34\n mov x9, #index\n b registers_save\n nop\n"
  ".set index, index + 1\n .endr\n"
  END(registers_entries)

  BEGIN(registers_save) OPEN_FRAME "sub sp, sp, #176\n" EACH_PAIR("stp", "sp")
  "add x10, x29, #32\n stp x10, x8, [sp, #128]\n"
  "mov x0, sp\n mov x1, x9\n bl direct_enter\n" LABEL(registers_entered)
  "ldp x0, x1, [sp, #144]\n ldr d0, [sp, #160]\n"
  CLOSE_FRAME END(registers_save)

  BEGIN(registers_forward) OPEN_FRAME "str x0, [x29, #16]\n mov x9, x0\n mov x16, x1\n ldp x10, x8, [x9, #128]\n"
  /* The stack stays aligned to 16 bytes. */
  "cbz x2, 3f\n add x11, x2, #1\n and x11, x11, #-2\n sub sp, sp, x11, lsl #3\n"
  "2: sub x2, x2, #1\n ldr x11, [x10, x2, lsl #3]\n str x11, [sp, x2, lsl #3]\n cbnz x2, 2b\n"
  "3:\n" EACH_PAIR("ldp", "x9") "blr x16\n" LABEL(registers_forwarded)
  "ldr x9, [x29, #16]\n stp x0, x1, [x9, #144]\n str d0, [x9, #160]\n"
  CLOSE_FRAME END(registers_forward)
);

#endif
// clang-format on

/* On x86-64, the address of a returned object comes first. aarch64 has x8 for it. */
Taken registers_start(bool returns_object) { return (Taken){.words = IS_SYSTEM_V && returns_object}; }

Slot registers_take(Taken *taken, Passing passing) {
  bool is_address = !IS_SYSTEM_V && passing == PASSED_THREE_WORDS;
  int size = passing == PASSED_TWO_WORDS ? 2 : passing == PASSED_THREE_WORDS && !is_address ? 3 : 1;
  if (passing == PASSED_REAL) {
    if (taken->reals < REAL_REGISTERS) return (Slot){IN_REALS, taken->reals++, false};
  } else if (size < 3 && taken->words + size <= USED_WORD_REGISTERS) {
    taken->words += size;
    return (Slot){IN_WORDS, taken->words - size, is_address};
  } else if (!IS_SYSTEM_V) {
    taken->words = USED_WORD_REGISTERS; /* On x86-64, a later argument may still take the last register. */
  }
  taken->stack += size;
  return (Slot){ON_STACK, taken->stack - size, is_address};
}
