"""`tensorsan repro`: tape -> plans -> program -> shrinking -> script. It never imports torch."""
