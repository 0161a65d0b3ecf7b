"""`--pdb`: Python's debugger, in the frame of a finding's culprit."""

from __future__ import annotations

import contextlib
import pdb
import sys
from collections.abc import Iterator
from types import FrameType

from tensorsan.console import is_terminal
from tensorsan.finding import Finding
from tensorsan.watch import frames, reachable


class _Debugger(pdb.Pdb):
    """It only looks, as after an exception. The program goes on when it is left, unless that is by `quit`."""

    wants_to_end = False

    def do_quit(self, arg: str) -> bool:
        """End the program, with exit code 66."""
        self.wants_to_end = True
        return True

    def do_continue(self, arg: str) -> bool:
        """Go on. An error then has its usual effect."""
        return True

    def do_step(self, arg: str) -> bool:
        """Not available here."""
        self.error("the program cannot be stepped from a finding: use `continue` or `quit`")
        return False

    def do_EOF(self, arg: str) -> bool:
        """With no input, the program goes on."""
        self.message("")
        return True

    do_q = do_exit = do_quit
    do_c = do_cont = do_continue
    do_s = do_n = do_next = do_r = do_return = do_unt = do_until = do_j = do_jump = do_run = do_restart = do_step


@contextlib.contextmanager
def own_streams() -> Iterator[None]:
    """A prompt that the program has redirected would wait unseen. A notebook shows only its own streams."""
    with contextlib.ExitStack() as cleanup:
        if "ipykernel" not in sys.modules:
            cleanup.enter_context(contextlib.redirect_stdout(sys.__stdout__))
            cleanup.enter_context(contextlib.redirect_stderr(sys.__stderr__))
        yield


def debug(finding: Finding) -> bool:
    """Returns whether the user wants the program to end."""
    debugger = _Debugger(nosigint=True)
    frame, remark = _frame_of(finding)
    if not frame:
        debugger.message("tensorsan: none of the program's code is running, so there is no frame to debug")
        return False
    if _has_no_input():
        debugger.message("tensorsan: a worker has no input for the debugger; run its code in the main process")
        return False
    debugger.message(f"tensorsan: {remark}")
    debugger.reset()
    debugger.interaction(frame, None)
    return debugger.wants_to_end


def _has_no_input() -> bool:
    """multiprocessing takes its workers' standard input away."""
    module = sys.modules.get("multiprocessing")
    return bool(module and module.parent_process()) and not is_terminal(sys.stdin)


def _frame_of(finding: Finding) -> tuple[FrameType | None, str]:
    running = [frame for frame in frames.stack() if not reachable.is_library(frame.f_code.co_filename)]
    if culprit := finding.culprit:
        kept = frames.kept.get((culprit.file, culprit.line))
        alike = [f for f in running if (f.f_code.co_filename, f.f_code.co_name) == (culprit.file, culprit.function)]
        if there := next((frame for frame in alike if frame.f_lineno == culprit.line), None):
            return there, "the debugger is in the culprit's frame"
        if frame := kept or next(iter(alike), None):
            return frame, f"the debugger is in the culprit's frame, which has moved on since line {culprit.line}"
    return next(iter(running), None), "the culprit's frame is gone, so the debugger is where the fault was noticed"
