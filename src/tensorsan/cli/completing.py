"""Answers a shell that has run tensorsan for the words that complete a command line."""

from __future__ import annotations

import argparse
from collections.abc import Mapping

import argcomplete
from argcomplete.completers import ChoicesCompleter, DirectoriesCompleter, FilesCompleter

from tensorsan.finding import SEVERITIES
from tensorsan.kinds import KINDS
from tensorsan.report import manual


def complete(parser: argparse.ArgumentParser, commands: Mapping[str, argparse.ArgumentParser]) -> None:
    """Ends the process. An argument's placeholder says what it takes, so a new option needs no line here."""
    completers = {
        "KIND": ChoicesCompleter({name: kind.meaning for name, kind in KINDS.items()}),
        "TOPIC": ChoicesCompleter({**manual.pages(), **commands}),
        "SEVERITY": ChoicesCompleter(dict.fromkeys(SEVERITIES, "")),
        "DIR": DirectoriesCompleter(),
        **dict.fromkeys(["FILE", "FILE.json", "REPORT.json", "[FILE:]LINE", "PATH", "program"], FilesCompleter()),
    }
    for command in commands.values():
        for action in command._actions:
            if completer := completers.get(str(action.metavar or action.dest)):
                vars(action)["completer"] = completer
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=ChoicesCompleter({}))
