"""A stop needs the GIL to flush what the program printed, so it must not keep another thread waiting with it."""

from cuda_harness import python

PROGRAM = """
import sys, threading
from support import kit
library, image, other = kit.imagekit(), kit.zeros(30, 40), kit.zeros(4)

def take_addresses():
    while True:
        other.data_ptr()

threading.Thread(target=take_addresses, daemon=True).start()
sys.setswitchinterval(0.2)  # The other thread keeps the GIL until it needs the back end's lock.
print("buffered")
library.paint(image.data_ptr(), 30, 40, False, kit.stream())
"""


def test_output_is_flushed_while_another_thread_uses_cuda(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = python("-m", "tensorsan", "run", tmp_path / "program.py", PYTHONUNBUFFERED="")
    assert (done.returncode, done.stdout) == (66, "buffered\n"), done.stderr
