"""The pytest plugin that picks a seeded share of a suite's tests, and writes each one's outcome to a journal."""

import json
import os
import random
import signal
import zlib
from pathlib import Path

import numpy
import pytest
import torch

SHARE = float(os.environ["SUITE_SHARE"])
LIMIT = float(os.environ["SUITE_LIMIT"])
JOURNAL = Path(os.environ["SUITE_JOURNAL"])
started = 0.0
is_slow = False


def processor_time() -> float:
    return sum(os.times()[:4])


def write(test: str, outcome: str) -> None:
    with JOURNAL.open("a") as file:
        print(json.dumps([test, "slow" if is_slow else outcome, processor_time() - started]), file=file)


def give_up(_number: int, frame) -> None:
    global is_slow
    # An import that is cut short would break the tests that follow.
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    if frame:
        signal.setitimer(signal.ITIMER_PROF, LIMIT)
    else:
        is_slow = True
        pytest.fail("over the suite's limit of time", pytrace=False)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Tests in the journal are left out: they were too slow in the plain run, or came before a crash."""
    done = {json.loads(line)[0] for line in JOURNAL.read_text().splitlines()}
    items[:] = [x for x in items if x.nodeid not in done and zlib.crc32(x.nodeid.encode()) < SHARE * 2**32]
    if LIMIT:
        signal.signal(signal.SIGPROF, give_up)


def pytest_runtest_logstart(nodeid: str) -> None:
    global started, is_slow
    started, is_slow = processor_time(), False
    write(nodeid, "crashed")
    random.seed(nodeid)  # Some packages draw names from it, which must differ between tests.
    numpy.random.seed(0)
    torch.default_generator.manual_seed(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    signal.setitimer(signal.ITIMER_PROF, LIMIT)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        if is_slow:  # It may have been cut short where it had turned gradients off.
            torch.set_grad_enabled(True)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or not report.passed:
        write(report.nodeid, report.outcome)
