// Replaces the addresses of CUDA's functions that were looked up before the lookup could be seen.
#pragma once

#include "libraries.h"

namespace tensorsan {

// In a foreign library's variables.
void replace_kept_addresses(const Image& image);
// In the function objects of ctypes and cffi. Needs the GIL.
void replace_addresses_in_python();

// Whether a variable of the library holds it.
bool keeps_address(const Image& image, const void* address);

}  // namespace tensorsan
