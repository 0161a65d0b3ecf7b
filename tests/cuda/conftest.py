import sys
from pathlib import Path

import pytest

# `cuda` is also the name of NVIDIA's package, so this folder's helpers are imported by their own names.
sys.path.insert(0, str(Path(__file__).parent))
pytest.register_assert_rewrite("cuda_harness")
