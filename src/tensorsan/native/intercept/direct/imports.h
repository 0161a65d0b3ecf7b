/* The places where torch's own libraries import each operator's C++ function, at::_ops::<name>::call. */
#pragma once

#include "base/base.h"

typedef struct {
  const char *symbol;
  void *function;
  uint32_t key;
} OperatorCode;

void imports_list(void);
/* `name` is as in "aten::add". False if it has no such function. */
bool imports_find(const char *name, const char *overload, OperatorCode *code);
/* Changes those that are bound to the function by now. The loader binds each at its first call. */
void imports_redirect(const OperatorCode *code, const void *replacement);
