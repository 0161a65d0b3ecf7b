#include "call/device.h"

const DeviceBackend *backend;
