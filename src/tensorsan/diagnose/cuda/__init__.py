"""Words the events of the CUDA back end."""
