// The structs in which CUDA describes copies, declared here so that building needs no CUDA.
#pragma once

#include "cuda/driver/driver.h"

namespace tensorsan {

// cudaExtent, cudaPos and CUextent3D.
struct Size3 {
  size_t x, y, z;
};

// The fields that the driver's descriptions have for the source and for the destination.
struct DriverMemory {
  enum Type : int { kHost = 1, kArray = 3 } type;
  Address host, device;
  Handle array;
};

struct DriverSide2D {
  size_t x, y;
  DriverMemory memory;
  size_t pitch;
};

struct DriverSide3D {
  Size3 position;
  size_t level;
  DriverMemory memory;
  Handle context;
  size_t pitch, height;
};

// CUDA_MEMCPY2D
struct DriverCopy2D {
  DriverSide2D from, to;
  size_t width, height;
};

// CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER
struct DriverCopy3D {
  DriverSide3D from, to;
  Size3 size;
};

// cudaPitchedPtr
struct Pitched {
  Address start;
  size_t pitch, width, height;
};

struct RuntimeSide {
  Handle array;
  Size3 position;
  Pitched memory;
};

// cudaMemcpy3DParms
struct RuntimeCopy3D {
  RuntimeSide from, to;
  Size3 size;
  int kind;
};

// cudaMemcpy3DPeerParms
struct RuntimePeerCopy3D {
  RuntimeSide from;
  int from_device;
  RuntimeSide to;
  int to_device;
  Size3 size;
};

constexpr int kReadsInStreamOrder = 1;  // CU_MEMCPY_SRC_ACCESS_ORDER_STREAM

// CUmemcpyAttributes and cudaMemcpyAttributes
struct BatchAttributes {
  int source_order;
  MemoryLocation from, to;
  unsigned flags;
};

struct BatchSide {
  enum Type : int { kPointer = 1 } type;
  Address start;
  size_t row_length, layer_height;  // 0 if they are those of the copy.
  MemoryLocation location;
};

// CUDA_MEMCPY3D_BATCH_OP and cudaMemcpy3DBatchOp
struct BatchCopy3D {
  BatchSide from, to;
  Size3 size;
  int source_order;
  unsigned flags;
};

}  // namespace tensorsan
