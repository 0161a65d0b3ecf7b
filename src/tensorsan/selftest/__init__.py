"""Plants a bug of each kind on each device, and sees which ones `tensorsan run` names."""
