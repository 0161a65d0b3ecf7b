"""Repeats a foreign call in sandboxed copies of the process, to see what the one real call cannot show."""
