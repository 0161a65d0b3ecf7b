"""Tells from its path whether a file was installed, or is the user's own."""

from __future__ import annotations

import os
import re
import sysconfig

SITE_NAMES = ("site-packages", "dist-packages")
_SITE = re.compile(rf"(.*/(?:{'|'.join(SITE_NAMES)}))/")
SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", os.path.join(sysconfig.get_path("stdlib"), ""))
# What was added to the system, and the extension modules of any Python.
_ADDED = re.compile(r"/usr/local/lib(64)?/|/usr/(local/)?cuda[^/]*/|.*/lib-dynload/")


def site_of(path: str) -> str:
    """The site-packages folder that holds a file, or nothing."""
    match = _SITE.match(path)
    return match[1] if match else ""


def is_system(path: str) -> bool:
    """Whether it came with the operating system or with this Python, so that any machine has it."""
    return not site_of(path) and path.startswith(SYSTEM_FOLDERS)


def is_installed(path: str) -> bool:
    return bool(site_of(path) or is_system(path) or _ADDED.match(path))
