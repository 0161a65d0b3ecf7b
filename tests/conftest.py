"""The tests give the same results in a terminal and on a CI server."""

import os

# pytest, torch and tensorsan print or behave otherwise with these. A test that wants one sets it.
for name in ("CI", "BUILD_NUMBER", "FORCE_COLOR", "NO_COLOR", "PY_COLORS", "COLUMNS", "LINES"):
    os.environ.pop(name, None)
