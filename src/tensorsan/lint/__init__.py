"""Finds pointer and lost-write mistakes in source code, without running it and without torch."""
