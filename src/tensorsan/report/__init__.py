"""Writes reports as text, JSON, SARIF and HTML. Depends on findings alone."""
