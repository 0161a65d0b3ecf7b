"""Print the script that makes a shell complete tensorsan's commands, options, kinds and files.

bash, in ~/.bashrc:                  eval "$(tensorsan completion bash)"
zsh, in ~/.zshrc, after compinit:    eval "$(tensorsan completion zsh)"
fish, in ~/.config/fish/config.fish: tensorsan completion fish | source
"""

from __future__ import annotations

import argparse
import sys

from tensorsan.console import write
from tensorsan.kinds import KINDS
from tensorsan.report import manual

EXAMPLE = "tensorsan completion bash"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="the shell to write it for")


def run(args: argparse.Namespace) -> int:
    import shtab

    # An argument's placeholder says what it takes, so a new one needs no line here.
    words = {"KIND": list(KINDS), "TOPIC": list({**manual.pages(), **args.commands})}
    for command in args.commands.values():
        for action in command._actions:
            placeholder = str(action.metavar or action.dest)
            if placeholder in words:
                action.choices = words[placeholder]
            elif placeholder == "DIR":
                action.complete = shtab.DIRECTORY
            elif placeholder in ("FILE", "PATH", "program", "[FILE:]LINE") or placeholder.endswith(".json"):
                action.complete = shtab.FILE
    write(sys.stdout, shtab.complete(args.parser, args.shell) + "\n")
    return 0
