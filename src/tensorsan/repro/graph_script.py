"""The frame of a script whose steps are compiled. A mismatch fails its assertion, so it shows without tensorsan."""

from __future__ import annotations

from collections.abc import Sequence

from tensorsan.repro import spelling
from tensorsan.repro.tape import Compilation


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _compile_call(compilation: Compilation) -> str:
    arguments = ["f"]
    arguments += [f"backend={spelling.text(compilation.backend)}"] * (compilation.backend != "inductor")
    if options := ", ".join(f"{spelling.text(name)}: {value}" for name, value in compilation.options.items()):
        arguments.append(f"options={{{options}}}")
    return f"torch.compile({', '.join(arguments)})"


def lines(
    compilation: Compilation, inputs: list[str], parameters: list[str], steps: list[str], results: list[str]
) -> list[str]:
    """`inputs` are the lines that make the `parameters`, and `steps` those that make the `results` from them."""
    listed = ", ".join(parameters)
    call = [f"results = function({listed})"]
    for device, dtype in compilation.autocast.items():
        call = [f"with torch.autocast({spelling.text(device)}, {dtype}):", *_indented(call)]
    seen = ["results", *parameters]
    if compilation.has_backward:
        call.append("torch.manual_seed(0)")
        call.append("sum((each * torch.randn_like(each)).sum() for each in results if each.requires_grad).backward()")
        seen += [f"{name}.grad" for name in parameters]
    function = [f"def f({listed}):", *_indented([*steps, f"return [{', '.join(results)}]"]), "", ""]
    compiled = _compile_call(compilation)
    configs = [f"{name} = {value}" for name, value in compilation.configs.items()]
    imports = sorted({f"import {name.partition('.config.')[0]}.config" for name in compilation.configs})
    head = [*imports, *[""] * bool(imports), *configs, "", "", *function]
    if not compilation.compares:
        return [*head, f"function = {compiled}", *inputs, *call]
    run = ["def run(function):", *_indented([*inputs, *call, f"return {', '.join(seen)}"]), "", ""]
    return [*head, *run, f"torch.testing.assert_close(run({compiled}), run(f))"]
