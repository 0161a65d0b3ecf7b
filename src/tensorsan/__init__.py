"""A memory sanitizer for the PyTorch that you already have installed.

Importing this package imports neither torch nor the native core: each name loads on first use.

PYTEST_DONT_REWRITE: under `run`, this is imported before pytest, which would warn about that.
"""

__version__ = "0.1.0"

_HOMES = {
    "Finding": "tensorsan.finding",
    "Found": "tensorsan.finding",
    "check": "tensorsan.checker.api",
    "check_against": "tensorsan.checker.api",
    "contiguous_": "tensorsan.views.dense",
    "disable": "tensorsan.session.api",
    "enable": "tensorsan.session.api",
    "explain": "tensorsan.explainer.explanation",
    "findings": "tensorsan.session.api",
    "layout": "tensorsan.views.showing",
    "overlap": "tensorsan.views.sharing",
    "pointers": "tensorsan.views.lending",
    "protect": "tensorsan.session.api",
}

__all__ = [
    "Finding",
    "Found",
    "check",
    "check_against",
    "contiguous_",
    "disable",
    "enable",
    "explain",
    "findings",
    "layout",
    "overlap",
    "pointers",
    "protect",
]

TYPE_CHECKING = False  # Importing typing would slow the start of every watched process.
if TYPE_CHECKING:
    from tensorsan.checker.api import check, check_against
    from tensorsan.explainer.explanation import explain
    from tensorsan.finding import Finding, Found
    from tensorsan.session.api import disable, enable, findings, protect
    from tensorsan.views.dense import contiguous_
    from tensorsan.views.lending import pointers
    from tensorsan.views.sharing import overlap
    from tensorsan.views.showing import layout


def load_ipython_extension(shell: object) -> None:
    """`%load_ext tensorsan` is `enable()`."""
    from tensorsan.session.api import enable

    enable()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorsan' has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
