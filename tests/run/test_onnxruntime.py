"""A real library that takes raw addresses. onnx is built with nanobind, and onnxruntime with pybind11."""

from support.programs import sanitized, write


def test_io_binding(tmp_path):
    source = """
        import numpy, onnx.parser, onnxruntime, torch
        text = '<ir_version: 8, opset_import: ["" : 17]> f (float[3, 5] x) => (float[3, 5] y) { y = Abs(x) }'
        model = onnx.parser.parse_model(text).SerializeToString()
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])

        def bound(x, y):
            binding = session.io_binding()
            binding.bind_input("x", "cpu", 0, numpy.float32, x.shape, x.data_ptr())
            binding.bind_output("y", "cpu", 0, numpy.float32, y.shape, y.data_ptr())
            return binding

        dense, transposed, y = torch.rand(3, 5), torch.rand(5, 3).t(), torch.empty(3, 5)
        session.run_with_iobinding(bound(dense, y))
        assert torch.equal(y, dense)
        session.run_with_iobinding(bound(transposed, y))
        bound(doubles := dense.double(), y)
    """
    run = sanitized(tmp_path, write(tmp_path, source))
    assert run.places == [("strides-ignored", 15), ("dtype-mismatch", 8)], run.err
    assert [finding["severity"] for finding in run.report["findings"]] == ["note", "warning"]
