"""Runs an expression once and says what torch did: view or copy, and the operators forward and backward."""
