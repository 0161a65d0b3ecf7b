// Stands between libraries and CUDA, by their imports and by what they look up with dlsym or cuGetProcAddress.
#pragma once

namespace tensorsan {

void install_hooks();

}  // namespace tensorsan
