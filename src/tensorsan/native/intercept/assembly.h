/* For functions that are written in assembly language. */
#pragma once

#define TEXT(value) #value
#define NUMBER(value) TEXT(value)
#define BEGIN(name) \
  ".text\n.balign 16\n.globl " #name "\n.hidden " #name "\n.type " #name ", %function\n" #name ":\n.cfi_startproc\n"
#define END(name) ".cfi_endproc\n.size " #name ", . - " #name "\n"
#define LABEL(name) ".globl " #name "\n.hidden " #name "\n" #name ":\n"
