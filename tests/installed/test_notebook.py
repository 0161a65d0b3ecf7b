"""In a real Jupyter kernel."""

import queue
import re
import time
from dataclasses import dataclass

import pytest
from jupyter_client import KernelManager

TIMEOUT = 300
HELPER = """import ctypes, torch
def fill(x, count):
    ctypes.memset(x.data_ptr(), 1, count)
"""
LOST_WRITE = "y = torch.zeros(4, 4)\ny[torch.tensor([0, 1])].add_(1)\nprint('went on')"


@dataclass
class Cell:
    error: str | None
    text: str


class Kernel:
    def __init__(self, installed, prefix):
        self.manager = KernelManager(transport="ipc", ip=str(prefix))
        self.manager.kernel_spec.argv = [
            *(str(installed.home / "bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}")
        ]
        self.log = installed.folder / "kernel.log"
        with self.log.open("w") as log:
            variables = installed.variables(IPYTHONDIR=str(installed.folder / "ipython"))
            self.manager.start_kernel(cwd=installed.folder, env=variables, stderr=log)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(TIMEOUT)

    def run(self, source):
        """What the notebook would show, until the cell ends or the kernel dies."""
        request, cell, deadline = self.client.execute(source, stop_on_error=False), Cell(None, ""), time.monotonic()
        while time.monotonic() < deadline + TIMEOUT:
            try:
                message = self.client.get_iopub_msg(timeout=0.5)
            except queue.Empty:
                if self.manager.is_alive():
                    continue
                return cell
            content = message["content"]
            if message["parent_header"].get("msg_id") == request and content.get("execution_state") == "idle":
                return cell
            cell.error = content.get("ename", cell.error)
            cell.text += re.sub(
                r"\x1b\[[0-9;]*m", "", content.get("text", "") + "\n".join(content.get("traceback", []))
            )
        raise TimeoutError(source)


@pytest.fixture
def kernel(installed, tmp_path_factory):
    kernel = Kernel(installed, tmp_path_factory.mktemp("k") / "s")  # A socket's path must be short.
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("start", ["%load_ext tensorsan", "import tensorsan; tensorsan.enable()"])
def test_findings_show_their_cells_and_the_kernel_survives(kernel, start):
    kernel.run(HELPER)
    assert kernel.run(start) == Cell(None, "")
    assert kernel.run("x = torch.zeros(16)\nfill(x, 64)") == Cell(None, "")

    overrun = kernel.run("%time pass\nfill(x, 4096)\nprint('went on')")
    assert overrun.error == "Found" and "went on\n" not in overrun.text
    assert "--> In[1]:3 in fill, called from In[4]:2" in overrun.text
    assert " 3 |     ctypes.memset(x.data_ptr(), 1, count)" in overrun.text
    assert " 1 | x = torch.zeros(16)" in overrun.text

    again = kernel.run("fill(torch.zeros(32), 4096)")
    assert "called from In[5]:1" in again.text and "float32[32]" in again.text

    for number in (6, 7):  # Running a cell again replaces its output.
        warning = kernel.run(LOST_WRITE)
        assert warning.error is None and "went on" in warning.text
        assert warning.text.count("warning[lost-write]") == 1 and f"--> In[{number}]:2" in warning.text

    last = kernel.run("import tensorsan; print(tensorsan.findings()[0].count, torch.ones(3).sum().item())")
    assert last == Cell(None, "2 3.0\n")


@pytest.mark.parametrize("call", ["ctypes.memset(8, 0, 1)", "ctypes.string_at(8, 1)"], ids=["GIL free", "GIL held"])
def test_kernel_that_cannot_go_on_shows_the_cell_first(kernel, call):
    kernel.run("%load_ext tensorsan")
    cell = kernel.run(f"import ctypes\n{call}")
    assert not kernel.manager.is_alive()
    for text in (cell.text, kernel.log.read_text()):
        assert "error[wild-access]" in text and f" 2 | {call}" in text
