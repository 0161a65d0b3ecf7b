/* The device back end, such as CUDA's. It is NULL until there is one. */
#pragma once

#include "call/device_api.h"

extern const DeviceBackend *backend;
