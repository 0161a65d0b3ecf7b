"""Watching from inside a running process: `enable()`, and what the process does about its own findings."""
