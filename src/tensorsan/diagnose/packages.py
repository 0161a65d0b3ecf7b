"""Names the installed package in which a finding happened."""

from __future__ import annotations

import functools
import os

from tensorsan.diagnose.sources import frame_of
from tensorsan.events import Site
from tensorsan.finding import Finding, Package, Step
from tensorsan.libraries.installed import site_of

# These only carry a call to someone else's code.
_CARRIERS = {"torch", "numpy", "triton", "numba", "cffi", "_cffi_backend", "wrapt", "decorator", "typing_extensions"}


def add_package(finding: Finding, frames: list[Site]) -> None:
    """`frames` are those of installed packages, innermost first."""
    frame = frame_of(next((site for site in frames if _top_of(site.file)), None))
    code = finding.native
    files = [code and (code.library or code.file), frame and frame.file, finding.culprit and finding.culprit.file]
    file = next((each for each in files if each and _top_of(each)), None)
    if not file:
        return
    name, version = _distribution(site_of(file), _top_of(file))
    is_its_own = frame and _top_of(frame.file) == _top_of(file)
    finding.package = Package(name, version, frame if is_its_own else None)
    if not is_its_own:
        finding.notes.append(f"the code belongs to the installed package {_title(file)}")
    if frame and not any(step.frame.file == frame.file and step.frame.line == frame.line for step in finding.story):
        finding.story.insert(0, Step("package", frame, f"inside {_title(frame.file)}"))


def _title(file: str) -> str:
    return " ".join(filter(None, _distribution(site_of(file), _top_of(file))))


def _top_of(file: str) -> str:
    """The top-level package or module that holds an installed file."""
    site = site_of(file)
    top = file[len(site) + 1 :].partition(os.sep)[0].partition(".")[0] if site else ""
    return "" if top in _CARRIERS else top


@functools.cache
def _distribution(site: str, top: str) -> tuple[str, str | None]:
    import importlib.metadata

    for each in importlib.metadata.distributions(path=[site]):
        paths = (each.read_text("RECORD") or each.read_text("top_level.txt") or "").splitlines()
        if any(path.partition("/")[0].partition(".")[0] == top for path in paths):
            return each.metadata["Name"] or top, each.metadata["Version"]
    return top, None
