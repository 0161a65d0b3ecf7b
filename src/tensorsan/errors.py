"""Exit codes, and the error that means "tensorsan was used wrongly"."""

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_FINDINGS = 66


class UsageError(Exception):
    """Bad input. The command line shows the message without a traceback and exits with `EXIT_USAGE`."""


def undecodable(error: UnicodeDecodeError) -> str:
    """What is wrong with a file, to follow "it is"."""
    line = error.object.count(b"\n", 0, error.start) + 1
    byte = error.object[error.start]
    return f"not {error.encoding.upper()} text (byte {byte:#04x} on line {line}); save it as UTF-8"
