"""One module per rule. Each has a `check` that takes libraries and yields findings."""
