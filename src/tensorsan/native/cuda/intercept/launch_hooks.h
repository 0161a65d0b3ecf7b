// The hooks of the functions that launch kernels.
#pragma once

#include "cuda/intercept/hook.h"

namespace tensorsan {

Status runtime_launch(const Call& call, Handle kernel, Dim3 grid, Dim3 block, void** values, size_t shared,
                      Handle stream);
Status runtime_launch_ex(const Call& call, const LaunchConfig<size_t>* config, Handle kernel, void** values);
Status driver_launch(const Call& call, Handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                     unsigned bz, unsigned shared, Handle stream, void** values, void** extra);
Status driver_launch_ex(const Call& call, const LaunchConfig<unsigned>* config, Handle kernel, void** values,
                        void** extra);
// torch has one pointer to cuLaunchKernel, for its own jiterator and for Inductor's static launchers.
Status torch_launch(const Call& call, Handle kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                    unsigned bz, unsigned shared, Handle stream, void** values, void** extra);
// For the ways to give a GPU work whose arguments are not read.
Status unread_work(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d, Opaque e, Opaque f, Opaque g, Opaque h);

Status fetch_error(const Call& call);
Status touch_device_variable(const Call& call, Opaque a, Opaque b, Opaque c, Opaque d);

}  // namespace tensorsan
