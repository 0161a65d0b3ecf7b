"""Fills in {host}, {pid} and {rank} in the name of a report."""

from __future__ import annotations

import os
import re

from tensorsan.errors import UsageError

# MPI's come before Slurm's, which the ranks of an mpirun inherit from the batch script. The native core has the same.
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")


def _rank() -> str:
    for name in _RANK_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            return os.environ[name]
    raise UsageError(f"{{rank}} needs one of {', '.join(_RANK_VARIABLES)} to be set; use {{host}} and {{pid}} instead")


def host() -> str:
    import platform

    return platform.node()


def expand_placeholders(name: str) -> str:
    """With them, the processes of a job do not write over each other."""
    values = {"host": host, "pid": os.getpid, "rank": _rank}
    for word in re.findall(r"\{(\w+)\}", os.path.basename(name)):
        if word not in values:
            raise UsageError(f"unknown placeholder {{{word}}} in {name}; there are {{host}}, {{pid}} and {{rank}}")
    return re.sub(r"\{(host|pid|rank)\}", lambda match: str(values[match[1]]()), name)
