// The little of NVML that torch insists on.
#include <cstring>

extern "C" {

constexpr int kSuccess = 0, kNotSupported = 3;

int nvmlInit() { return kSuccess; }
int nvmlInit_v2() { return kSuccess; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = 2, kSuccess; }
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return *version = 13000, kSuccess; }
int nvmlDeviceGetHandleByPciBusId_v2(const char*, void** device) { return *device = nullptr, kSuccess; }
int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count, void*) { return *count = 0, kSuccess; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }

// After its version, the answer holds a cluster, a status, a clique and a state. Zeros mean "no fabric".
int nvmlDeviceGetGpuFabricInfoV(void*, char* info) { return memset(info + 4, 0, 28), kSuccess; }
}
