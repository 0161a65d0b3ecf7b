"""Exit codes, and the error that means "tensorsan was used wrongly"."""

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_FINDINGS = 66


class UsageError(Exception):
    """Bad input. The command line shows the message without a traceback and exits with `EXIT_USAGE`."""
