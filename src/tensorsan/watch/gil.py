"""Loads the core on a free-threaded Python. The modules through which watching starts import this before the core.

The core relies on the GIL, and so does not declare Py_mod_gil. Python then turns the GIL on for it, with a warning.
"""

import sys

if "t" in sys.abiflags:
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Under -W error, the warning would end the program.
        __import__("tensorsan.watch._core")
    if not vars(sys)["_is_gil_enabled"]():
        raise ImportError("it needs the GIL, which PYTHON_GIL=0 or -X gil=0 keeps off")
