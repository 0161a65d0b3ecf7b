"""Python imports this at start-up, because `tensorsan run` puts its folder first on PYTHONPATH.

Any version of Python may be the one, so this file keeps to the oldest syntax.
"""

import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    sys.path_importer_cache.pop(here, None)

    if sys.version_info >= (3, 10):  # noqa: UP036
        # This interpreter may not have tensorsan installed.
        sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.dirname(here))))
        try:
            import tensorsan  # noqa: F401
        finally:
            del sys.path[0]
        from tensorsan.boot import boot

        boot()

    # The program's own sitecustomize, which this one has hidden.
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = this
        if "sitecustomize" not in str(error):
            raise


_start()
