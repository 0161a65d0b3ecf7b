"""Records an exception that the program has not caught, so that the reader can tell which of torch's errors count."""

from __future__ import annotations

import re
import traceback

from tensorsan.events import Uncaught
from tensorsan.watch import evidence

MAX_CAUSES = 8
MAX_PLACES = 400
MAX_TEXT = 8000
# A DataLoader, a pool and `spawn` raise another process's error anew, with its traceback as text.
_QUOTED = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)


def record(error: BaseException, ends_only_thread: bool = False) -> None:
    places: list[str] = []
    texts: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(texts) < MAX_CAUSES:
        # `str()` would run the program's code. A pool keeps the remote traceback as `tb`.
        parts = (*cause.args, getattr(cause, "__dict__", {}).get("tb"))
        texts.append(" ".join(part for part in parts if isinstance(part, str)))
        places += [f"{frame.f_code.co_filename}:{line}" for frame, line in traceback.walk_tb(cause.__traceback__)]
        places += [f"{file}:{line}" for file, line in _QUOTED.findall(texts[-1])]
        cause = cause.__cause__  # An error in a handler for torch's shows that the program has caught that.
    text = "\n".join(text[-MAX_TEXT:] for text in texts)
    evidence.note(Uncaught(places=places[-MAX_PLACES:], text=text, ends_only_thread=ends_only_thread))
