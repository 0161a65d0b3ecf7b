// This compiles only if tensorsan's descriptions of copies agree with CUDA's headers.
#include <cuda.h>
#include <driver_types.h>

#include "cuda/driver/copy_types.h"

using namespace tensorsan;

#define SAME(Ours, field, Theirs, their_field) \
  static_assert(sizeof(Ours) == sizeof(Theirs) && offsetof(Ours, field) == offsetof(Theirs, their_field))
SAME(DriverCopy2D, from.memory.device, CUDA_MEMCPY2D, srcDevice);
SAME(DriverCopy2D, to.pitch, CUDA_MEMCPY2D, dstPitch);
SAME(DriverCopy3D, from.memory.host, CUDA_MEMCPY3D, srcHost);
SAME(DriverCopy3D, to.height, CUDA_MEMCPY3D, dstHeight);
SAME(DriverCopy3D, to.position.z, CUDA_MEMCPY3D_PEER, dstZ);
SAME(DriverCopy3D, size, CUDA_MEMCPY3D_PEER, WidthInBytes);
SAME(Pitched, height, cudaPitchedPtr, ysize);
SAME(RuntimeCopy3D, to.memory, cudaMemcpy3DParms, dstPtr);
SAME(RuntimePeerCopy3D, to.position, cudaMemcpy3DPeerParms, dstPos);
SAME(RuntimePeerCopy3D, size, cudaMemcpy3DPeerParms, extent);
SAME(BatchAttributes, source_order, CUmemcpyAttributes, srcAccessOrder);
SAME(BatchAttributes, source_order, cudaMemcpyAttributes, srcAccessOrder);
SAME(BatchCopy3D, to.layer_height, CUDA_MEMCPY3D_BATCH_OP, dst.op.ptr.layerHeight);
SAME(BatchCopy3D, source_order, cudaMemcpy3DBatchOp, srcAccessOrder);

static_assert(int{DriverMemory::kHost} == CU_MEMORYTYPE_HOST && int{DriverMemory::kArray} == CU_MEMORYTYPE_ARRAY);
static_assert(int{BatchSide::kPointer} == CU_MEMCPY_OPERAND_TYPE_POINTER);
static_assert(kReadsInStreamOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
