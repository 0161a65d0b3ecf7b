"""The small parent process of `tensorsan run`. It never imports torch."""
