/* The device back end, such as CUDA's. It is NULL until there is one. */
#pragma once

#include "call/device_api.h"

extern const DeviceBackend *backend;

/* How many GPUs there are, or -1 unless the program itself has started the driver. Needs no back end. */
int device_count_if_started(void);
