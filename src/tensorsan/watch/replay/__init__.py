"""Replays a foreign call in sandboxes, to see what the one real call cannot show.

`strides`, `edges` and `uninitialized` are the experiments, and `schedule` decides which calls get them.
"""
