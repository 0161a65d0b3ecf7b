#include "intercept/abi.h"

#include "intercept/assembly.h"

// clang-format off
#if defined(__x86_64__)

/* The address of a returned object comes first, in rdi, and goes back in rax. */
#define START(name, target) BEGIN(name) \
  "endbr64\n movq $0, (%rdi)\n push %rdi\n .cfi_adjust_cfa_offset 8\n mov %rsi, %rdi\n call " #target "\n" \
  "pop %rax\n .cfi_adjust_cfa_offset -8\n ret\n" END(name)

__asm__(
  BEGIN(abi_thunks)
  ".set index, 0\n .rept " NUMBER(THUNK_COUNT) "\n"
  "endbr64\n mov $index, %r9d\n jmp wrapper_enter\n .balign " NUMBER(THUNK_BYTES) "\n"
  ".set index, index + 1\n .endr\n"
  END(abi_thunks)

  BEGIN(abi_unpack)
  "endbr64\n push %rdi\n push %rsi\n push %rdx\n .cfi_adjust_cfa_offset 24\n mov %rsi, %rdi\n call saved_unpacking\n"
  "pop %rdx\n pop %rsi\n pop %rdi\n .cfi_adjust_cfa_offset -24\n jmp *saved_real_unpack(%rip)\n"
  END(abi_unpack)

  BEGIN(abi_subscribers) "endbr64\n jmp subscribers_find\n" END(abi_subscribers)
  BEGIN(abi_call_returning) "jmp *%rdx\n" END(abi_call_returning)
);

#else

/* The address of a returned object is in x8. "hint 34" is a landing pad for branch target identification. */
#define START(name, target) BEGIN(name) "hint 34\n str xzr, [x8]\n b " #target "\n" END(name)

__asm__(
  BEGIN(abi_thunks)
  ".set index, 0\n .rept " NUMBER(THUNK_COUNT) "\n"
  "hint 34\n mov x5, #index\n b wrapper_enter\n nop\n"
  ".set index, index + 1\n .endr\n"
  END(abi_thunks)

  BEGIN(abi_unpack)
  "hint 34\n stp x0, x1, [sp, #-32]!\n .cfi_adjust_cfa_offset 32\n stp x8, x30, [sp, #16]\n .cfi_offset x30, -8\n"
  "bl saved_unpacking\n"
  "ldp x8, x30, [sp, #16]\n .cfi_restore x30\n ldp x0, x1, [sp], #32\n .cfi_adjust_cfa_offset -32\n"
  "adrp x16, saved_real_unpack\n ldr x16, [x16, #:lo12:saved_real_unpack]\n br x16\n"
  END(abi_unpack)

  BEGIN(abi_subscribers) "hint 34\n mov x1, x0\n mov x0, x8\n b subscribers_find\n" END(abi_subscribers)
  BEGIN(abi_call_returning) "mov x8, x0\n mov x0, x1\n mov x16, x2\n br x16\n" END(abi_call_returning)
);

#endif

__asm__(START(abi_operator_start, observer_start) START(abi_node_start, observer_node_start));
// clang-format on
