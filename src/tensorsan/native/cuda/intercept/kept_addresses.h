// Replaces the addresses of CUDA's functions that were looked up before the lookup could be seen.
#pragma once

#include "cuda/intercept/hook.h"
#include "cuda/driver/libraries.h"

namespace tensorsan {

// In a library's variables, with the hooks that a lookup would give it now.
void replace_kept_addresses(const Image& image, Audience audience);
// In the function objects of ctypes and cffi. Needs the GIL.
void replace_addresses_in_python();

}  // namespace tensorsan
