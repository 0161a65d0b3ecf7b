"""A repeated call takes nothing from the world outside it, and keeps no signal from the program."""

import contextlib
import ctypes
import fcntl
import functools
import mmap
import os
import pty
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import tty

import torch
from support import kernels
from support.cases import faulty, legal, unchecked

lib = kernels.load("effects.c")
DATA = torch.arange(1.0, 10).numpy().tobytes()


def loads_all(path):
    x = torch.zeros(9)
    assert lib.last_of_path(os.fsencode(path), x.data_ptr(), 9) == 9


@legal
@unchecked("reaches outside")
def named_pipe():
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(path := f"{folder}/pipe")
        with subprocess.Popen(["sh", "-c", f"cat > {path}"], stdin=subprocess.PIPE) as writer:
            writer.stdin.write(DATA)
            writer.stdin.close()
            loads_all(path)


@legal
def pipe_by_each_of_its_paths():
    reader, writer = os.pipe()
    os.dup2(reader, 0)
    for index, path in enumerate(["/dev/stdin", f"/proc/self/fd/{reader}", f"/proc/{os.getpid()}/fd/{reader}"]):
        if os.fork() == 0:  # Each path gets a first call.
            os.write(writer, DATA)
            loads_all(path)
            os._exit(index)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == index


@legal
def terminal_by_path():
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    os.write(ours, DATA)
    loads_all(os.ttyname(theirs))


@legal
@unchecked("reaches outside")
def file_by_descriptor():
    x = torch.zeros(9)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(DATA * 2)
        file.seek(0)
        assert (lib.last_loaded(file.fileno(), x.data_ptr(), 9), file.tell()) == (9, len(DATA))


@legal
def socket_by_descriptor():
    x, (ours, theirs) = torch.zeros(9), socket.socketpair()
    ours.send(DATA)
    assert lib.last_loaded(theirs.fileno(), x.data_ptr(), 9) == 9


@faulty("out-of-bounds-read", "total_if_readable read just past the end of a float32[9] tensor (argument 2)")
def plain_file_may_be_read(fixed):
    x = torch.ones(9)
    lib.total_if_readable(os.fsencode(__file__), x.data_ptr(), 9 if fixed else 10)  # CULPRIT


@legal
def file_lock():
    x = torch.zeros(9)
    with tempfile.NamedTemporaryFile() as file, open(file.name) as other:
        assert lib.try_lock(x.data_ptr(), file.fileno()) == 0
        fcntl.flock(file, fcntl.LOCK_UN)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


@legal
@unchecked("reaches outside")
def command():
    x = torch.zeros(9)
    with tempfile.NamedTemporaryFile() as file:
        assert lib.run_command(x.data_ptr(), f"echo once >> {file.name}".encode()) == 0
        assert file.read() == b"once\n"


def shared_page():
    page = mmap.mmap(-1, mmap.PAGESIZE)
    return page, ctypes.addressof(ctypes.c_char.from_buffer(page))


@legal
def shared_page_that_the_call_unprotects():
    x, (page, address) = torch.zeros(9), shared_page()
    lib.count_in_protected(x.data_ptr(), address)
    assert page[0] == 1


@legal
def shared_page_that_the_call_discards():
    x, (page, address) = torch.zeros(9), shared_page()
    page[0] = 5
    assert lib.take_and_punch(x.data_ptr(), address) == 5


@legal
def no_child_to_wait_for():
    x, seen, done = torch.zeros(9), [], threading.Event()

    def reap():
        while not done.wait(0.005):
            with contextlib.suppress(ChildProcessError):
                seen.append(os.waitpid(-1, os.WNOHANG))

    (reaper := threading.Thread(target=reap)).start()
    lib.linger_in_copy(x.data_ptr(), os.getpid(), 100)
    done.set()
    reaper.join()
    assert seen == []


def during_repeat(action, milliseconds=200):
    """Has another thread act while a call is being repeated."""
    x, children = torch.zeros(9), f"/proc/self/task/{threading.get_native_id()}/children"
    has_returned = threading.Event()

    def act():
        while not has_returned.wait(0.002):
            with open(children) as listing:
                if listing.read():
                    break
        action()

    (thread := threading.Thread(target=act)).start()
    try:
        lib.linger_in_copy(x.data_ptr(), os.getpid(), milliseconds)
    finally:
        has_returned.set()
        thread.join()


def raises_during_repeat(kind, action):
    try:
        during_repeat(action)
    except kind as error:
        files = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
        assert files <= {__file__, threading.__file__}, files
    else:
        raise AssertionError(f"{kind.__name__} was swallowed")


def send(number):
    return functools.partial(os.kill, os.getpid(), number)


def fail(kind, *_):
    raise kind


@legal
def handler_that_is_a_partial():
    signal.signal(signal.SIGUSR1, functools.partial(fail, TimeoutError))
    raises_during_repeat(TimeoutError, send(signal.SIGUSR1))


@legal
def handler_that_is_an_object():
    class Deadline:
        def __call__(self, number, frame):
            assert frame.f_code.co_filename in (__file__, threading.__file__)
            raise ValueError

    signal.signal(signal.SIGUSR1, handler := Deadline())
    raises_during_repeat(ValueError, send(signal.SIGUSR1))
    assert signal.getsignal(signal.SIGUSR1) is handler is signal.signal(signal.SIGUSR1, signal.SIG_DFL)


@legal
def handler_that_is_built_in():
    signal.signal(signal.SIGUSR1, divmod)
    raises_during_repeat(TypeError, send(signal.SIGUSR1))


@legal
def handler_that_exits():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    raises_during_repeat(SystemExit, send(signal.SIGTERM))


@legal
def keyboard_interrupt():
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # As in a background job.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    raises_during_repeat(KeyboardInterrupt, send(signal.SIGINT))


@legal
def exception_from_another_thread():
    target = ctypes.c_ulong(threading.get_ident())
    raises_during_repeat(OSError, lambda: ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(OSError)))


@legal
def signal_to_the_group_is_heard_once():
    os.setpgid(0, 0)
    heard, (reader, writer) = [], socket.socketpair()
    writer.setblocking(False)
    signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
    signal.set_wakeup_fd(writer.fileno())
    during_repeat(lambda: os.killpg(0, signal.SIGUSR1))
    assert (heard, reader.recv(9), signal.set_wakeup_fd(-1)) == ([1], bytes([signal.SIGUSR1]), writer.fileno())


@legal
def alarm_does_not_run_down_in_a_repeat():
    x, left = torch.zeros(9), signal.setitimer(signal.ITIMER_REAL, 100)
    start = time.monotonic()
    lib.linger_in_copy(x.data_ptr(), os.getpid(), 200)
    spent = time.monotonic() - start
    assert 100 - spent + 0.2 <= signal.setitimer(signal.ITIMER_REAL, *left)[0] <= 100


@faulty("out-of-bounds-read", "sleep_then_total read just past the end of a float32[9] tensor (argument 1)")
def call_that_sleeps(fixed):
    x = torch.ones(9)
    lib.sleep_then_total(x.data_ptr(), 9 if fixed else 10)  # CULPRIT


@legal
def call_with_threads_of_its_own():
    x = torch.zeros(9)
    lib.fill_on_threads(x.data_ptr(), 9, 3)
    assert x.sum() == 9


@legal
@unchecked("lacks its arguments' memory")
def memory_that_no_child_inherits():
    page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    page.madvise(mmap.MADV_DONTFORK)
    x = torch.frombuffer(page, dtype=torch.float32)
    lib.fill_window(x.data_ptr(), 0, 9)
    assert x.sum() == 9


@legal
def size_of_an_open_file():
    x = torch.ones(9)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(DATA)
        assert lib.last_by_file_size(x.data_ptr(), file.fileno()) == 1


@legal
@unchecked("was killed")
def copy_that_is_killed():
    children = f"/proc/self/task/{threading.get_native_id()}/children"

    def kill_copies():
        with open(children) as listing:
            os.kill(int(listing.read().split()[0]), signal.SIGKILL)

    during_repeat(kill_copies, 5000)
