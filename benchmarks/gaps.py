"""Shows what a measured run left unchecked, since a check that gave up would look fast."""


def show_unchecked(run, standard_error):
    for line in standard_error.splitlines():
        if line.startswith("unchecked:"):
            print(f"  {run}: {line}", flush=True)
