"""`check` under Triton's interpreter. Triton comes with torch's CUDA build."""

from support import programs


def test_a_grid_that_is_rounded_down_in_tritons_interpreter(tmp_path):
    source = """
        import tensorsan, torch, triton, triton.language as tl

        @triton.jit
        def negate(x, out, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, -tl.load(x + at, mask=at < n), mask=at < n)

        def negated(x, block):
            assert x.is_contiguous() and x.dtype == torch.float32
            out = torch.empty_like(x)
            negate[(max(len(x) // block, 1),)](x, out, len(x), BLOCK=block)
            return out

        try:
            tensorsan.check(negated, torch.randn(512), 256)
        except tensorsan.Found as found:
            print(found.findings[0].message)
    """
    run = programs.plain(tmp_path, programs.write(tmp_path, source), TRITON_INTERPRET="1")
    assert run.out == "negated leaves 1 element of a result or gradient unwritten, when x is float32[257]\n", run.err
