// Whose code a library is, and which CUDA runtime it uses.
#pragma once

#include "cuda/driver/state.h"

namespace tensorsan {

enum class Role {
  kForeign,
  kOtherRuntime,  // A shared CUDA runtime that is not torch's. Like a static one, it is followed into the driver.
  kGenerated,     // Inductor built it.
  kTorchPython,   // It launches only what Inductor has generated.
  kTorch,
  kLeftAlone,  // NVIDIA's and our own.
};

inline bool is_torch(Role role) { return role == Role::kTorch || role == Role::kTorchPython; }
inline bool is_foreign(Role role) { return !is_torch(role) && role != Role::kLeftAlone; }

// Where a library lies.
struct Image {
  std::string path;
  Range extent = {};
  Range relro = {};  // What the loader has made read-only after relocating it.
  std::vector<Range> writable = {}, constant = {};
};

// The runtime that torch is bound to.
struct Runtime {
  std::string path;
  Status (*cudaGetDevice)(int*);
  Status (*cudaGetFuncBySymbol)(Handle*, const void*);
  Status (*cudaRuntimeGetVersion)(int*);
  const char* (*cudaGetErrorString)(Status);
};

extern Runtime& runtime;

void find_runtime();

// The extent is empty if there is no such library.
Image image_named(const char* path);
Image image_at(const void* address);

// As far as its name tells.
Role role_of(const char* path);
// Remembers the role of its code, and returns it.
Role note_library(const Image& image);
Role role_at(const void* code);

// The code that called another runtime, if `caller` is in one. Only during that call.
const void* caller_beyond_runtime(const void* caller);
// Whether the code's library has a static runtime, or a shared one other than torch's. Takes the loader's lock.
bool has_own_runtime(const void* code);

}  // namespace tensorsan
