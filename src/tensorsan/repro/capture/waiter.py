"""Waits for the finding that is wanted, then saves a tape and stops the process."""

from __future__ import annotations

import contextlib
import os
import threading

from tensorsan.diagnose.refusals import Refusals
from tensorsan.log import read_log
from tensorsan.repro.aim import Aim
from tensorsan.repro.fault import Fault, first_fault
from tensorsan.repro.tape import Tape
from tensorsan.watch import control, muting, start


class Waiter:
    def __init__(self, folder: str, log: str, aim: Aim) -> None:
        self.folder, self.aim = folder, aim
        self.log, self.log_size, self.log_read = log, 0, 0
        self.refusals = Refusals()
        self.is_saved = False

    def tape(self) -> Tape:
        raise NotImplementedError

    def fault(self, offset: int = 0) -> Fault | None:
        events, self.log_read = read_log(self.log, offset)
        return first_fault((event for event in events.values() if event.pid == os.getpid()), self.aim, self.refusals)

    def look_for_finding(self) -> None:
        """After the finding that is wanted, there is no need to go on."""
        with contextlib.suppress(OSError):
            if self.log_size != (size := os.stat(self.log).st_size):
                self.log_size = size
                if self.fault(self.log_read):
                    control.stop()

    def look_at_exit(self) -> None:
        start.settle_at_exit()
        self.look_for_finding()

    def on_stop(self) -> None:
        """This may be running in a signal handler, on a stack that is too small for the work, so a thread does it."""
        if self.is_saved:
            return
        self.is_saved = True
        saver = threading.Thread(target=self._save)
        try:
            saver.start()
        except RuntimeError:  # Python is shutting down.
            self._save()
        else:
            saver.join()

    @muting.unwatched()
    def _save(self) -> None:
        self.tape().save(self.folder, os.getpid())
