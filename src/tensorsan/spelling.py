"""Suggests the word that the user meant."""

from __future__ import annotations

from tensorsan.console import printable
from tensorsan.errors import UsageError


def unknown(where: str, noun: str, word: str, choices: list[str]) -> UsageError:
    """The error for a misspelled word, with the likeliest correction."""
    import difflib

    word = word[:80]
    close = difflib.get_close_matches(word.lower(), choices, n=1) or [c for c in choices if word and c.startswith(word)]
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    return UsageError(f"{printable(where)}: unknown {noun} {word!r}; {advice}")
