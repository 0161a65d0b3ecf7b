"""Programs as users write them, with one planted bug each or none."""

import copy
import ctypes
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import _native
import numpy as np
import torch
import torch.multiprocessing as mp
from support.cases import alone, faulty, legal, may_note
from torch import nn
from torch.utils.data import DataLoader, Dataset

_native.build_all()


@faulty(
    "library-clash",
    "libmeshsort.so and libmaskselect.so share half of the C++ static cub::Devices()::once",
    severity="warning",
)
@alone
def clash_cub_static(fixed):
    """Two RTLD_LOCAL libraries share a static's guard but not its value, so the second returns a garbage count.

    The first library initialises its copy and sets the guard. The second then skips its own
    initialisation, sees no device, and hands back whatever its workspace held.
    """
    meshsort = ctypes.CDLL(_native.library("meshsort"), mode=ctypes.RTLD_LOCAL)
    meshsort.sort_faces.argtypes = [ctypes.c_void_p, ctypes.c_int]

    path = _native.library("maskselect_wrapped" if fixed else "maskselect")
    maskselect = ctypes.CDLL(path, mode=ctypes.RTLD_LOCAL)  # CULPRIT
    maskselect.count_selected.argtypes = [ctypes.c_void_p, ctypes.c_int]

    faces = torch.tensor([5, 3, 9, 1, 7, 2], dtype=torch.int32)
    status = meshsort.sort_faces(faces.data_ptr(), len(faces))

    mask = faces > 2
    count = maskselect.count_selected(mask.data_ptr(), len(mask))

    if fixed:
        assert status == 0 and count == 4 and faces[mask].tolist() == [3, 5, 7, 9]
    print("selected", count)


@faulty("dtype-mismatch", "max_abs takes argument 1 as `float *`, but is given a float64[65] tensor")
def dtype_double_as_float(fixed):
    """float64 data from numpy goes to a cffi function declared for float."""
    import cffi

    ffi = cffi.FFI()
    ffi.cdef("double max_abs(const float *x, int n);")
    lib = ffi.dlopen(_native.library("gridkit"))

    heights = torch.tensor(np.arange(-20, 45) / 2)
    if fixed:
        heights = heights.float()
    extent = lib.max_abs(ffi.cast("float *", heights.data_ptr()), heights.numel())  # CULPRIT

    if fixed:
        assert extent == 22
    print("extent", extent)


@faulty("dtype-mismatch", "count_label takes argument 1 as `c_int *`, but is given an int64[60] tensor")
def dtype_long_as_int(fixed):
    """int64 labels go to a C function declared for int32, which counts the high halves as label 0."""
    INT32_P = ctypes.POINTER(ctypes.c_int32)
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.count_label.argtypes = [INT32_P, ctypes.c_int64, ctypes.c_int32]
    lib.count_label.restype = ctypes.c_int64

    labels = torch.arange(60) % 6
    if fixed:
        labels = labels.int()
    background = lib.count_label(ctypes.cast(labels.data_ptr(), INT32_P), len(labels), 0)  # CULPRIT

    if fixed:
        assert background == 10
    print("background points", background)


@faulty(
    "index-out-of-range",
    "aten::_sparse_coo_tensor_with_dims_and_tensors ... indices[0, 3] = 40, but dimension 0 has size 40",
)
def index_sparse_coo(fixed):
    """One-based node ids go unchecked into sparse_coo_tensor, so to_dense() drops one edge and misplaces another."""
    NODES = 40
    edges = torch.tensor([[1, 2, 17, 40], [2, 3, 40, 9]])  # as numbered in the mesh file
    if fixed:
        edges = edges - 1

    adjacency = torch.sparse_coo_tensor(edges, torch.ones(4), (NODES, NODES))  # CULPRIT
    dense = adjacency.to_dense()

    if fixed:
        assert dense.sum() == 4 and dense[39, 8] == 1
    print("edges", dense.sum().item())


@legal
def legal_data_ptr_as_key():
    """data_ptr() values outlive their tensors but are only used as dictionary keys and in alias tests."""

    def copies_on_contiguous(t):
        return t.contiguous().data_ptr() != t.data_ptr()

    base = torch.arange(12.0).reshape(3, 4)
    assert copies_on_contiguous(base.t()) and not copies_on_contiguous(base)

    sizes = {}
    for step in range(5):
        batch = base.t().contiguous()
        key = (step, batch.data_ptr())
        sizes[key] = batch.nbytes
        del batch
        assert sizes[key] == 48
    print("entries", len(sizes), "bytes", sum(sizes.values()))


@legal
def legal_inplace_on_temporary():
    """In-place operations on temporaries whose results are used, and on temporaries that are views."""
    a = torch.arange(12.0).reshape(3, 4)
    rows = torch.tensor([0, 2])

    shifted = a[rows].add_(1)
    assert shifted.sum() == 52
    assert a[a > 8].mul_(2).sum() == 60
    assert a.t().reshape(-1).clamp_(max=5).tolist()[:3] == [0, 4, 5]
    assert a.t().contiguous().neg_().numpy().min() == -11

    a[rows] += 1
    a[1].zero_()
    a[:, 0][0] = 7
    a.reshape(-1)[-1] = 0
    assert a.tolist() == [[7, 2, 3, 4], [0, 0, 0, 0], [9, 10, 11, 0]]
    print("sum", a.sum().item())


@legal
def legal_kv_cache():
    """A key-value cache comes from torch.empty, and attention only reads the part that was filled."""
    torch.manual_seed(0)
    HEADS, CAPACITY, DIM, STEPS = 2, 64, 8, 5
    keys = torch.empty(HEADS, CAPACITY, DIM)
    values = torch.empty(HEADS, CAPACITY, DIM)
    tokens = torch.randn(HEADS, STEPS, DIM)

    def attend(query, k, v):
        return (query @ k.transpose(1, 2)).softmax(-1) @ v

    for step in range(STEPS):
        keys[:, step] = tokens[:, step]
        values[:, step] = 2 * tokens[:, step]
        query, past = tokens[:, step : step + 1], tokens[:, : step + 1]
        out = attend(query, keys[:, : step + 1], values[:, : step + 1])
        assert torch.allclose(out, attend(query, past, 2 * past), atol=1e-5)

    # Growing the cache copies the unused part too, which is harmless.
    keys = torch.cat([keys, torch.empty_like(keys)], dim=1)
    assert torch.equal(keys[:, :STEPS], tokens)
    print("steps", STEPS, "capacity", keys.shape[1])


class Ramps(Dataset):
    """A spawned worker finds it by importing this file."""

    def __len__(self):
        return 8

    def __getitem__(self, i):
        sample = torch.empty(6)
        _native.extension().fill_ramp(sample, float(i), 1.0)
        return sample


@legal
def legal_loader_workers():
    """Forked and spawned DataLoader workers call the extension."""

    _native.extension()
    expected = torch.arange(8.0).unsqueeze(1) + torch.arange(6.0)
    for method, workers in (("fork", 2), ("spawn", 1)):
        loader = DataLoader(Ramps(), batch_size=2, num_workers=workers, multiprocessing_context=method)
        assert torch.equal(torch.cat(list(loader)), expected)
    print("sum", expected.sum().item())


@legal
def legal_nan_as_missing():
    """NaN marks missing depth on purpose, in native output and in torch."""
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.mask_depth.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_float]
    lib.mask_depth.restype = None

    raw = torch.tensor([0.0, 1, 2, 80, 3, -1, 6, 99])
    depth = torch.empty_like(raw)
    lib.mask_depth(raw.data_ptr(), depth.data_ptr(), len(raw), 50.0)

    padded = torch.full((2, 8), float("nan"))
    padded[0] = depth * 2
    assert padded.isnan().sum() == 12 and padded.sum().isnan()
    assert padded.nanmean() == 6 and padded.nan_to_num(0).sum() == 24
    print("missing", depth.isnan().sum().item(), "mean", depth.nanmean().item())


@legal
def legal_out_parameters():
    """Native code writes its out-parameters: declared in a schema, plain, and through a raw pointer to a slice."""
    ext = _native.extension()
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.fill_f32.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_float]
    lib.fill_f32.restype = None

    ramp = torch.empty(12)
    ext.fill_ramp(ramp, 0.0, 1.0)
    assert torch.equal(ramp, torch.arange(12.0))

    table = torch.zeros(12, 3)
    torch.ops.geomops.scale_out(ramp, 2.0, table[:, 1])
    assert torch.equal(table[:, 1], 2 * ramp) and not table[:, ::2].any()

    ext.fill_ramp(table[5].contiguous(), 7.0, 0.0)  # already contiguous, so this is no copy
    lib.fill_f32(table[10:].data_ptr(), 6, -1.0)
    assert table[5].tolist() == [7, 7, 7] and (table[10:] == -1).all()

    # A buffer that autograd saved may be reused once backward has run.
    scale = torch.ones(12, requires_grad=True)
    (scale * ramp).sum().backward()
    ext.fill_ramp(ramp, 1.0, 0.0)
    assert scale.grad.sum() == 66 and ramp.sum() == 12
    print("table sum", table.sum().item())


@legal
def legal_pickle_and_copy():
    """Models and views survive pickle, torch.save and deepcopy, with their sharing and sizes intact."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    x = torch.randn(5, 4)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(x), model(x))

    log = torch.empty(100)
    log[:10] = torch.arange(10.0)
    state = {"filled": log[:10], "even": log[:10:2]}

    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    for twin in (torch.load(file), copy.deepcopy(state)):
        assert twin["filled"].untyped_storage().nbytes() == 400
        twin["even"].zero_()
        assert twin["filled"].sum() == 25
    print("original", state["filled"].sum().item())


@legal
def legal_release_and_restore():
    """A weight's storage is released after forward and restored before backward, as FSDP does."""
    torch.manual_seed(0)
    layer = nn.Linear(16, 4, bias=False)
    shard = layer.weight.detach().clone()
    storage = layer.weight.untyped_storage()

    x = torch.randn(3, 16, requires_grad=True)
    loss = layer(x).sum()

    storage.resize_(0)
    assert layer.weight.shape == (4, 16) and layer.weight.numel() == 64 and storage.nbytes() == 0

    storage.resize_(shard.nbytes)
    layer.weight.data.copy_(shard)
    loss.backward()

    assert torch.allclose(x.grad, shard.sum(0).expand(3, 16), atol=1e-6)
    print("restored bytes", storage.nbytes())


@legal
@may_note("write-outside-view", "memory ... changed during geomops.row_norms_strided")
def legal_shared_between_workers():
    """A child process and then several threads fill separate rows of one shared tensor."""
    ext = _native.extension()

    def fill_row(grid, row):
        ext.fill_ramp(grid[row], float(row), 0.0)
        assert ext.row_norms_strided(grid[row : row + 1]).item() == 4 * row

    grid = torch.zeros(8, 16).share_memory_()
    child = mp.get_context("fork").Process(target=fill_row, args=(grid, 7))
    child.start()
    child.join()
    assert child.exitcode == 0

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda row: fill_row(grid, row), range(7)))
    assert torch.equal(grid, torch.arange(8.0).unsqueeze(1).expand(8, 16))
    print("sum", grid.sum().item())


@legal
@alone
def legal_shared_static():
    """Two libraries share a static whole, guard and value, which is how C++ means it to work."""
    meshsort = ctypes.CDLL(_native.library("meshsort"))
    meshsort.sort_faces.argtypes = [ctypes.c_void_p, ctypes.c_int]
    maskselect = ctypes.CDLL(_native.library("maskselect_whole"))
    maskselect.count_selected.argtypes = [ctypes.c_void_p, ctypes.c_int]

    faces = torch.tensor([5, 3, 9, 1, 7, 2], dtype=torch.int32)
    assert meshsort.sort_faces(faces.data_ptr(), len(faces)) == 0
    mask = faces > 2
    assert maskselect.count_selected(mask.data_ptr(), len(mask)) == 4
    print("selected 4")


@legal
def legal_stateful_jitter():
    """An extension with its own generator and call counter gets a non-contiguous input and must run exactly once."""
    ext = _native.extension()
    points = torch.arange(24.0).reshape(3, 8).t()

    ext.reseed(7)
    strided = [ext.jitter(points) for _ in range(3)]
    assert ext.jitter_calls() == 3

    ext.reseed(7)
    dense = [ext.jitter(points.contiguous()) for _ in range(3)]
    assert ext.jitter_calls() == 6

    assert all(torch.equal(a, b) for a, b in zip(strided, dense, strict=True))
    assert not torch.equal(strided[0], strided[1])
    print("jittered sum", sum(t.sum().item() for t in strided))


@legal
def legal_stride_aware():
    """Kernels that honour strides get transposed, sliced and expanded inputs."""
    ext = _native.extension()
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.strided_row_sums.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 4, ctypes.c_void_p]
    lib.strided_row_sums.restype = None

    base = torch.arange(48.0).reshape(6, 8)
    total = 0.0
    for x in (base.t(), base[1::2, 2:7], base[0].expand(5, 8)):
        assert torch.allclose(ext.row_norms_strided(x), x.norm(dim=1))
        sums = torch.empty(len(x))
        lib.strided_row_sums(x.data_ptr(), *x.shape, *x.stride(), sums.data_ptr())
        assert torch.equal(sums, x.sum(1))
        total += sums.sum().item()
    print("total", total)


@legal
def legal_zero_size():
    """Empty tensors, whose data pointers are null or one past the end, go through torch and native code."""
    ext = _native.extension()
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.fill_f32.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_float]
    lib.fill_f32.restype = None

    cloud = torch.ones(5, 3)
    for nothing in (torch.empty(0, 3), cloud[5:], cloud[cloud[:, 0] > 9]):
        lib.fill_f32(nothing.data_ptr(), nothing.numel(), 2.0)
        assert ext.row_norms(nothing).shape == (0,)
        assert nothing.sum() == 0 and torch.cat([nothing, cloud]).shape == (5, 3)

    assert torch.ops.geomops.falloff_v2(torch.empty(0)).numel() == 0
    assert not (torch.empty(4, 0) @ torch.empty(0, 4)).any()
    print("cloud sum", cloud.sum().item())


@faulty("lost-write", "geomops.fill_ramp wrote to a copy that nothing reads")
def lost_write_contiguous_out(fixed):
    """An extension fills out.contiguous(), a temporary copy, and the real output stays zero."""
    ext = _native.extension()

    rays = torch.zeros(16, 4)
    near = rays[:, 3]
    if fixed:
        dense = near.contiguous()
        ext.fill_ramp(dense, 1.0, 0.5)
        near.copy_(dense)
    else:
        ext.fill_ramp(near.contiguous(), 1.0, 0.5)  # CULPRIT

    if fixed:
        assert torch.equal(rays[:, 3], 1 + torch.arange(16) / 2)
    print("sum", rays.sum().item())


@faulty("lost-write", "aten::add_ wrote to a copy that nothing reads")
def lost_write_fancy_index(fixed):
    """add_ is called on the copy that indexing with a tensor makes, so the counters never change."""
    hits = torch.zeros(10)
    for seen in (torch.tensor([1, 4, 7]), torch.tensor([4, 9])):
        if fixed:
            hits[seen] += 1
        else:
            hits[seen].add_(1)  # CULPRIT

    if fixed:
        assert hits.tolist() == [0, 1, 0, 0, 2, 0, 0, 1, 0, 1]
    print("hits", hits.sum().item())


@faulty("bad-metadata", "aten::square read a float32[64, 64] tensor whose storage has been released")
def metadata_released_storage(fixed):
    """A weight's storage is resized to 0 to save memory, and the weight is used before it is restored."""
    weight = torch.full((64, 64), 0.5)
    offloaded = weight.clone()
    weight.untyped_storage().resize_(0)

    def restore():
        weight.untyped_storage().resize_(offloaded.nbytes)
        weight.copy_(offloaded)

    if fixed:
        restore()
    penalty = weight.square().sum()  # CULPRIT

    if fixed:
        assert penalty == 1024
    print("weight decay", penalty.item())


@faulty("undeclared-mutation", "geomops.count_voxels changed a float32[20, 3] tensor that autograd saved")
def mutation_saved_input(fixed):
    """A voxel counter snaps points in place after autograd saved them, so the gradient is silently wrong."""
    ext = _native.extension()

    points = torch.arange(60.0).reshape(20, 3) / 4
    scale = torch.ones(3, requires_grad=True)
    loss = (points * scale).sum()

    sample = points.clone() if fixed else points
    occupied = ext.count_voxels(sample, 2.0)  # CULPRIT
    loss.backward()

    if fixed:
        assert scale.grad.tolist() == [142.5, 147.5, 152.5]
    print("voxels", occupied, "gradient", scale.grad.tolist())


@faulty("undeclared-mutation", "geomops::clipped_area changed `boxes`, ... that its schema calls read-only")
def mutation_schema_readonly(fixed):
    """An operator clips its boxes in place although its schema calls them read-only."""
    _native.load_ops()
    clipped_area = torch.ops.geomops.clipped_area_v2 if fixed else torch.ops.geomops.clipped_area

    boxes = torch.tensor([[-10.0, 5, 20, 25], [30, 30, 50, 60], [50, 40, 90, 80]])
    visible = clipped_area(boxes, 64.0)  # CULPRIT
    full = (boxes[:, 2:] - boxes[:, :2]).prod(1)

    if fixed:
        assert visible.tolist() == [400, 600, 336] and full.tolist() == [600, 600, 1600]
    print(f"visible share {(visible.sum() / full.sum()).item():.3f}")


@faulty("out-of-bounds-read", "backward_difference read 8 bytes before the start of a float64[50] tensor (argument 1)")
def oob_read_before_start(fixed):
    """A backward difference starts at element 0 and so reads the element before the tensor."""
    import cffi

    ffi = cffi.FFI()
    ffi.cdef("void backward_difference(const double *x, double *out, int64_t first, int64_t n);")
    lib = ffi.dlopen(_native.library("gridkit"))

    def doubles(t):
        return ffi.cast("double *", t.data_ptr())

    position = torch.arange(50, dtype=torch.float64) ** 2
    speed = torch.zeros_like(position)
    first = 1 if fixed else 0
    lib.backward_difference(doubles(position), doubles(speed), first, len(position))  # CULPRIT

    if fixed:
        assert torch.equal(speed[1:], position.diff())
    print("distance", speed.sum().item())


@faulty("out-of-bounds-read", "crop_u8 read just past the end of a uint8[48, 48] tensor")
def oob_read_loader_worker(fixed):
    """A crop in a DataLoader worker starts too low in the image and reads rows that do not exist."""
    SIZE, CROP = 48, 32

    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.crop_u8.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 4, ctypes.c_void_p]
    lib.crop_u8.restype = None

    class Crops(Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, i):
            image = torch.full((SIZE, SIZE), i + 1, dtype=torch.uint8)
            top = 3 * i % (SIZE - CROP + 1 if fixed else SIZE)
            patch = torch.zeros(CROP, CROP, dtype=torch.uint8)
            lib.crop_u8(image.data_ptr(), SIZE, top, 0, CROP, patch.data_ptr())  # CULPRIT
            return patch

    # One batch, or the worker could be stopped while the parent is still fetching an earlier one from it.
    loader = DataLoader(Crops(), batch_size=8, num_workers=1, multiprocessing_context="fork")
    try:
        total = sum(int(batch.sum()) for batch in loader)
    except RuntimeError:  # The worker was stopped.
        total = None
    if fixed:
        assert total == 36 * CROP * CROP
    print("pixel total", total)


@faulty("out-of-bounds-write", "geomops::store_rows_ wrote 256,000 bytes past the end of a float32[4096, 32] tensor")
def oob_write_far_neighbour(fixed):
    """A global row id is used on one shard of a table, so the write lands in the middle of another shard."""
    _native.load_ops()

    ROWS, WIDTH = 4096, 32
    shards = [torch.zeros(ROWS, WIDTH) for _ in range(4)]

    global_ids = torch.tensor([ROWS + 2000, ROWS + 2001])
    rows = torch.ones(2, WIDTH)
    ids = global_ids - ROWS if fixed else global_ids
    torch.ops.geomops.store_rows_(shards[1], ids, rows)  # CULPRIT

    sums = [shard.sum().item() for shard in shards]
    if fixed:
        assert sums == [0, 2 * WIDTH, 0, 0]
    print("shard sums", sums)


@faulty("out-of-bounds-write", "geomops.pool_backward wrote ... past the end of a float32[150, 1] tensor")
def oob_write_in_backward(fixed):
    """A custom backward sizes its gradient like the output, and the kernel writes about 4 KB past it."""
    ext = _native.extension()

    class NeighbourPool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.k = x.shape[1]
            return ext.pool_forward(x)

        @staticmethod
        def backward(ctx, grad_out):
            n = len(grad_out)
            grad_in = grad_out.new_zeros(n, ctx.k if fixed else 1)
            ext.pool_backward(grad_out, grad_in, ctx.k)  # CULPRIT
            return grad_in.expand(n, ctx.k)

    torch.manual_seed(0)
    neighbours = torch.randn(150, 8, requires_grad=True)
    weights = torch.arange(150.0)
    (NeighbourPool.apply(neighbours) * weights).sum().backward()

    if fixed:
        assert torch.equal(neighbours.grad, (weights / 8).unsqueeze(1).expand(150, 8))
    print("gradient sum", neighbours.grad.sum().item())


@faulty("out-of-bounds-write", "histogram wrote just past the end of an int64[200] NumPy array")
def oob_write_numba_histogram(fixed):
    """A numba histogram puts the largest value in bin n of a torch.from_numpy tensor with n bins."""
    import numba

    @numba.njit
    def histogram(values, counts, last_bin):
        for v in values:
            counts[min(int(v * len(counts)), last_bin)] += 1

    BINS = 200
    intensity = torch.linspace(0, 1, 1001)
    counts = torch.from_numpy(np.zeros(BINS, dtype=np.int64))
    last_bin = BINS - 1 if fixed else BINS
    histogram(intensity.numpy(), counts.numpy(), last_bin)  # CULPRIT

    if fixed:
        assert counts.sum() == len(intensity)
    print("counted", counts.sum().item())


@faulty("out-of-bounds-write", "row_offsets wrote just past the end of an int32[9] tensor")
def oob_write_offsets(fixed):
    """A prefix sum writes n + 1 offsets into n elements: one past the end, inside the alignment slack."""
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.row_offsets.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
    lib.row_offsets.restype = None

    counts = torch.tensor([3, 0, 2, 5, 1, 4, 4, 2, 6], dtype=torch.int32)
    n = len(counts)
    offsets = torch.zeros(n + 1 if fixed else n, dtype=torch.int32)
    lib.row_offsets(counts.data_ptr(), offsets.data_ptr(), n)  # CULPRIT

    if fixed:
        assert offsets[1:].tolist() == counts.cumsum(0).tolist()
    print("row starts", offsets[:n].tolist())


@faulty("out-of-bounds-write", "geomops::falloff wrote just past the end of a float32[4000] tensor")
def oob_write_parallel_tail(fixed):
    """An OpenMP worker writes a whole last tile past the end of a tensor that the operator allocated."""
    _native.load_ops()
    torch.set_num_threads(2)
    falloff = torch.ops.geomops.falloff_v2 if fixed else torch.ops.geomops.falloff

    distance = torch.linspace(0, 9, 4000)
    weight = falloff(distance)  # CULPRIT

    if fixed:
        assert torch.allclose(weight, 1 / (1 + distance))
    print(f"total weight {weight.sum().item():.1f}")


@faulty("strides-ignored", "geomops::cube_backward treats an expanded float32[12] tensor (argument 1)")
def strides_sum_backward(fixed):
    """A backward kernel reads the stride-0 gradient from sum().backward() as a dense array."""
    _native.load_ops()

    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            if fixed:
                grad = grad.contiguous()
            return torch.ops.geomops.cube_backward(grad, x)  # CULPRIT

    x = torch.arange(1.0, 13.0, requires_grad=True)
    Cube.apply(x).sum().backward()

    if fixed:
        assert torch.equal(x.grad, 3 * x.detach() ** 2)
    print("gradient sum", x.grad.sum().item())


@faulty("strides-ignored", "geomops.row_norms treats a transposed float32[40, 3] tensor (argument 1)")
def strides_transposed(fixed):
    """A kernel reads a transposed matrix as if it were row-major, so the norms are wrong."""
    ext = _native.extension()

    xyz = torch.arange(120.0).reshape(3, 40)
    points = xyz.t().contiguous() if fixed else xyz.t()
    radius = ext.row_norms(points)  # CULPRIT

    if fixed:
        assert torch.allclose(radius, xyz.norm(dim=0))
    print(f"largest radius {radius.max().item():.2f}")


@faulty("out-of-bounds-write", "geomops.render_background wrote just past the end of a float32[720, 1280] tensor")
def thread_index_backward(fixed):
    """A renderer overruns its framebuffer into the indices that a[b] saved, and backward fails.

    The preview has nothing to do with the loss. It is drawn with its height rounded up to
    whole tiles, which its buffer has no room for. Anomaly detection points at the indexing,
    which is innocent.
    """
    ext = _native.extension()
    torch.manual_seed(0)

    POINTS, EDGES = 500, 460_000
    HEIGHT, WIDTH, TILE = 720, 1280, 32
    TILED_HEIGHT = (HEIGHT + TILE - 1) // TILE * TILE

    features = torch.randn(POINTS, 1, requires_grad=True)
    source = torch.randint(POINTS, (EDGES,))
    preview = torch.zeros(TILED_HEIGHT if fixed else HEIGHT, WIDTH)
    target = torch.randint(POINTS, (EDGES,))

    loss = (features[source] - features[target]).sum()
    ext.render_background(preview, TILED_HEIGHT, WIDTH)  # CULPRIT
    loss.backward()

    if fixed:
        degree = source.bincount(minlength=POINTS) - target.bincount(minlength=POINTS)
        assert torch.equal(features.grad[:, 0], degree.float())
    print("gradient mass", features.grad.abs().sum().item())


@faulty("bad-metadata", "geomops.where_true returned a tensor with a negative size, int64[-")
def thread_negative_size(fixed):
    """An extension returns a stale count as a size, so the tensor has a negative dimension.

    The selection does not run when the mask is larger than its workspace, and the status
    is ignored. The error comes later, from the first code that looks at the result.
    """
    ext = _native.extension()

    def members(clusters, cluster_id):
        mask = (clusters == cluster_id).flatten()
        max_items = mask.numel() if fixed else 1024
        return ext.where_true(mask, max_items)  # CULPRIT

    clusters = (torch.arange(1300) % 5).unsqueeze(1)
    nodes = members(clusters, 0)
    print("shape", tuple(nodes.shape), flush=True)
    node_ids = (nodes + 1).tolist()

    if fixed:
        assert node_ids == list(range(1, 1301, 5))
    print("nodes in cluster", len(node_ids))


@faulty("use-after-free", "launch_subtract read a float32[4, 3, 2] tensor that was freed")
def thread_same_data_ptr(fixed):
    """A launcher collects data_ptr() of contiguous() copies that die before the kernel runs."""
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.launch_subtract.argtypes = [ctypes.POINTER(ctypes.c_void_p), ctypes.c_int64]
    lib.launch_subtract.restype = None

    def subtract(a, b):
        out = torch.zeros(a.shape)
        pointers, alive = [], []
        for item in (a, b, out):
            item = item.contiguous()
            pointers.append(item.data_ptr())
            if fixed:
                alive.append(item)
        args = (ctypes.c_void_p * 3)(*pointers)
        lib.launch_subtract(args, out.numel())  # CULPRIT
        return out

    x = torch.arange(24.0).reshape(2, 3, 4).transpose(0, 2)
    y = torch.ones_like(x)
    result = subtract(x, y)

    if fixed:
        assert torch.equal(result, x - y)
    print("sum", result.sum().item())


@faulty("use-after-free", "geomops.project_depth read a float32[4, 4] tensor that was freed")
def uaf_cached_camera(fixed):
    """The extension keeps a pointer to a camera matrix that is freed before the next call."""
    ext = _native.extension()

    class Projector:
        def __init__(self, distance):
            matrix = torch.eye(4)
            matrix[2, 3] = distance
            ext.set_camera(matrix)
            if fixed:
                self.matrix = matrix

        def depth(self, points):
            return ext.project_depth(points)  # CULPRIT

    points = torch.arange(30.0).reshape(10, 3)
    projector = Projector(distance=5.0)
    poses = [torch.full((4, 4), 7.0) for _ in range(50)]
    depth = projector.depth(points)

    if fixed:
        assert torch.equal(depth, points[:, 2] + 5)
    print("mean depth", depth.mean().item(), "poses", len(poses))


@faulty("use-after-free", "geomops.centred_flat returned ... over the memory of a tensor that is freed")
def uaf_from_blob(fixed):
    """The extension returns from_blob over a local tensor, so the result points at freed memory."""
    ext = _native.extension()
    centred_flat = ext.centred_flat_v2 if fixed else ext.centred_flat

    points = torch.arange(900.0).reshape(300, 3)
    flat = centred_flat(points)  # CULPRIT
    spread = flat.abs().mean()

    if fixed:
        assert spread == 225
    print("spread", spread.item())


@faulty("use-after-free", "NumPy read an int64[1000] tensor that was moved")
def uaf_numpy_after_share(fixed):
    """An array from t.numpy() is read after share_memory_() has moved the tensor and freed the old block."""
    visits = torch.arange(1000, dtype=torch.int64)
    view = visits.numpy()

    visits.share_memory_()
    if fixed:
        view = visits.numpy()
    visits += 1
    total = int(view.sum())  # CULPRIT

    if fixed:
        assert total == 500500
    print("visits", total)


@faulty("uninitialized-read", "aten::index_add_ computed with a float32[20, 16] tensor that nothing has written")
def uninit_empty_accumulator(fixed):
    """torch.empty is used as a zeroed accumulator."""
    allocate = torch.zeros if fixed else torch.empty

    def cluster_sums(points, cluster, clusters):
        sums = allocate(clusters, points.shape[1])
        sums.index_add_(0, cluster, points)  # CULPRIT
        return sums

    points = torch.ones(400, 16)
    cluster = torch.arange(400) % 20
    totals = [cluster_sums(points, cluster, 20).sum().item() for _ in range(6)]

    if fixed:
        assert totals == [6400] * 6
    print("totals", totals)


@faulty("uninitialized-read", "aten::mean ... a float32[32, 32] tensor with 768 elements that nothing has written")
def uninit_sparse_splat(fixed):
    """The extension writes only the pixels that were hit into at::empty, and the program averages them all."""
    ext = _native.extension()
    splat_depth = ext.splat_depth_v2 if fixed else ext.splat_depth

    pixel = torch.arange(0, 1024, 4)
    depth = torch.full((256,), 2.0)
    image = splat_depth(pixel, depth, 32)
    mean_depth = image.mean()  # CULPRIT

    if fixed:
        assert mean_depth == 0.5
    print("mean depth", mean_depth.item())


@faulty("write-outside-view", "geomops.clear wrote past the end of a float32[27] view (argument 1)")
def view_overrun_bucket(fixed):
    """A kernel that clears eight floats at a time runs past its slice into the next gradient of a flat bucket."""
    ext = _native.extension()
    clear = ext.clear_v2 if fixed else ext.clear

    bucket = torch.ones(100)
    weight_grad, frozen_grad, bias_grad = bucket.split([40, 27, 33])
    clear(frozen_grad)  # CULPRIT

    if fixed:
        assert weight_grad.all() and bias_grad.all() and not frozen_grad.any()
    print("bias gradient", bias_grad.sum().item())


@faulty("wild-access", "max_abs read a float32[256, 256, 160] tensor's address cut to 32 bits")
def wild_truncated_pointer(fixed):
    """Without argtypes, ctypes cuts a 64-bit data_ptr() down to a C int."""
    lib = ctypes.CDLL(_native.library("gridkit"))
    lib.max_abs.restype = ctypes.c_double
    if fixed:
        lib.max_abs.argtypes = [ctypes.c_void_p, ctypes.c_int]

    volume = torch.zeros(256, 256, 160)
    volume[3, 5, 7] = -4
    extent = lib.max_abs(volume.data_ptr(), 200_000)  # CULPRIT

    if fixed:
        assert extent == 4
    print("extent", extent)
