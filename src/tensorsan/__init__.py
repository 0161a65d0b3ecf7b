"""A memory sanitizer for the PyTorch that you already have installed.

Importing this package imports neither torch nor the native core: each name loads on first use.
"""

__version__ = "0.1.0"

_HOMES = {
    "Finding": "tensorsan.finding",
    "Found": "tensorsan.finding",
}

__all__ = ["Finding", "Found"]

TYPE_CHECKING = False  # Importing typing would slow the start of every watched process.
if TYPE_CHECKING:
    from tensorsan.finding import Finding, Found


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorsan' has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
