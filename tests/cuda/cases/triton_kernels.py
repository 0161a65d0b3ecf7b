import triton
import triton.language as tl


@triton.jit
def fill_ones(out, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, 1.0, mask=index < n)
