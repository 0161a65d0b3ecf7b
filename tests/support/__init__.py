"""What the tests of `run` share: compiled kernels, and ways to run a program under watch."""
