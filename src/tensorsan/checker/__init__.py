"""`tensorsan.check` and `check_against`: test one native function in many layouts, sizes and dtypes."""
