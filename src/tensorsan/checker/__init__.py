"""`tensorsan.check`: tests one native function in many layouts, forward and backward."""
