#include <Python.h>

#include "intercept/hooks.h"

#include "intercept/numpy.h"
#include "intercept/routes.h"
#include "intercept/tensor_methods.h"

static const Hook hooks[] = {
    {.run = route_extension, .route = {true, ROUTE_EXTENSION}},
    {.run = route_ctypes, .route = {true, ROUTE_CTYPES}},
    {.run = route_cffi, .route = {true, ROUTE_CFFI}},
    {.run = route_numba, .route = {true, ROUTE_NUMBA}},
    {.run = route_interpreter, .route = {true, ROUTE_INTERPRETER}},
    {"script_method", .run = route_script_method},
    {"generated", .run = route_generated},

    {"data_ptr", hook_data_ptr, .escape = ESCAPE_ADDRESS},
    {"storage_address", hook_storage_address, .escape = ESCAPE_ADDRESS},
    {"array_address", hook_array_address, .escape = ESCAPE_ADDRESS},
    {"to_numpy", hook_to_numpy, .escape = ESCAPE_NUMPY},
    {"to_dlpack", .run = hook_to_dlpack},
    {"borrow", .run = hook_borrow},
    {"storage_move", .run = hook_storage_move},

    {"tensor_read", hook_tensor_read, .only_looks = true},
    {"to_list", hook_to_list, .only_looks = true},
    {"print", .run = hook_print},
    {"backward", .run = hook_backward},

    {"ufunc", hook_ufunc, .only_looks = true},
    {"array_write", hook_array_write, .only_looks = true},
    {"array_copy", hook_array_copy, .only_looks = true},
    {"array_empty", hook_array_empty, .only_looks = true},
};

const Hook *hook_named(const char *name) {
  for (size_t i = 0; i < COUNT(hooks); i++)
    if (!strcmp(hooks[i].route.is_set ? Route_names[hooks[i].route.value] : hooks[i].name, name)) return &hooks[i];
  return NULL;
}
