"""The parts of `repro` that run in a watched process: recording the program, and trying candidate scripts."""
