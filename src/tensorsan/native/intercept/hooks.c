#include <Python.h>

#include "intercept/hooks.h"

#include "intercept/numpy.h"
#include "intercept/routes.h"
#include "intercept/tensor_methods.h"

static const Hook hooks[] = {
    {"extension", route_extension, .recorded_as = "extension"},
    {"ctypes", route_ctypes, .recorded_as = "ctypes"},
    {"cffi", route_cffi, .recorded_as = "cffi"},
    {"numba", route_numba, .recorded_as = "numba"},
    {"interpreter", route_interpreter, .recorded_as = "interpreter"},
    {"script_method", .run = route_script_method},
    {"generated", .run = route_generated},

    {"data_ptr", hook_data_ptr, .recorded_as = "address"},
    {"storage_address", hook_storage_address, .recorded_as = "address"},
    {"array_address", hook_array_address, .recorded_as = "address"},
    {"to_numpy", hook_to_numpy, .recorded_as = "array"},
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
    if (!strcmp(hooks[i].name, name)) return &hooks[i];
  return NULL;
}
