"""usage: python -m support.fork_cases FILE FOLDER faulty|correct NAME...

Imports a file of cases once, and runs each named case in a forked child. Leaves in FOLDER how each of them ended.
"""

import atexit
import dataclasses
import importlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path

import tensorsan

CASE_SECONDS = 180
IS_UNDER_RUN = "TENSORSAN_RUN" in os.environ


def in_child(function, *arguments):
    """The child's pid and exit code. It ends as Python would, but does not take torch apart, which is slow."""
    child = os.fork()
    if child:
        return child, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    code = 0
    try:
        function(*arguments)
    except SystemExit as request:
        code = request.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


def run_case(function, fixed, stem):
    signal.alarm(CASE_SECONDS)
    output = os.open(f"{stem}.output", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    try:
        result = function(fixed) if function.__code__.co_argcount else function()
    except tensorsan.Found as found:
        return save_findings(found.findings, stem)
    if result is not None:
        Path(f"{stem}.result").write_text(str(result.tolist() if hasattr(result, "tolist") else result))
    if not IS_UNDER_RUN:
        save_findings(tensorsan.findings(), stem)


def save_findings(findings, stem):
    """Those of enable() and check(), which reach no report."""
    Path(f"{stem}.findings").write_text(json.dumps([dataclasses.asdict(finding) for finding in findings]))


def use_operators(torch):
    """An operator is seen in another way from its third call on, and that is how a real program's faults meet it.

    None of these may start OpenMP's threads, which would hang the forked cases.
    """
    for _ in range(3):
        x, rows = torch.ones(4, 4), torch.arange(2)
        y = torch.empty(4, 4).zero_().fill_(1).add_(x).add_(1).mul_(2).mul_(x).sub_(x).div_(2).copy_(x).relu_()
        x[1:], x[0], x[:, 0], x[rows], x[x > 0], x.t().contiguous(), x.view(16), x.reshape(2, 8), x.transpose(0, 1)
        x[0].expand(4, 4), x.unsqueeze(0), x.detach(), x.clone(), x.double(), x.to(torch.int64), x.flatten()
        x + x, x - x, x * x, x / x, x @ x, x.sqrt(), x.exp(), x.log(), x.where(x == x, x), x.relu()
        x.sum().item(), x.sum(0), x.mean(), x.max(), x.argmax(), bool(x.isnan().any()), x.index_select(0, rows)
        torch.cat([x, x]), torch.stack([x, x]), torch.empty_like(x), torch.zeros_like(x), x.new_empty(2), torch.zeros(2)
        torch.add(x, x, out=y), torch.mm(x, x, out=y), torch.nn.functional.linear(x, x, x[0]), y.resize_(4, 4)
        y[rows], y[0] = 0.0, 1.0


def main(path, folder, variant, *names):
    if IS_UNDER_RUN and len(names) > 1:
        # `run` ends a program soon after an error has stopped one of its children, unless a part of it handles errors.
        in_child(tensorsan.enable)
    sys.path.insert(0, os.path.dirname(path))
    module = importlib.import_module(Path(path).stem)
    if IS_UNDER_RUN and "torch" in sys.modules:
        use_operators(sys.modules["torch"])
    sys.stdout.flush()
    ends = {name: in_child(run_case, getattr(module, name), variant == "correct", Path(folder, name)) for name in names}
    Path(folder, "ends.json").write_text(json.dumps(ends))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
