// Stands between libraries and CUDA: in their imports, in what they look up, and in what they looked up before.
#pragma once

namespace tensorsan {

// Needs the GIL. Does not initialise CUDA.
void install_hooks();

}  // namespace tensorsan
