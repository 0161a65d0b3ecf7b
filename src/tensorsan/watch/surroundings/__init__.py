"""What Python adds to new evidence, as soon as it can run: names, the running module, and the cause."""
