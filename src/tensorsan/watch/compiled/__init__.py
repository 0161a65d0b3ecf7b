"""Sees inside torch.compile and fx: the lines that graphs come from, and the checks that need a whole graph."""
