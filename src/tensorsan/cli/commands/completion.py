"""Print the script that makes a shell complete tensorsan's commands, options, kinds and files.

bash, in ~/.bashrc:                  eval "$(tensorsan completion bash)"
zsh, in ~/.zshrc, after compinit:    eval "$(tensorsan completion zsh)"
fish, in ~/.config/fish/config.fish: tensorsan completion fish | source
"""

from __future__ import annotations

import argparse
import sys

from tensorsan.console import write

EXAMPLE = "tensorsan completion bash"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"], help="the shell to write it for")


def run(args: argparse.Namespace) -> int:
    import argcomplete

    write(sys.stdout, argcomplete.shellcode(["tensorsan"], shell=args.shell))
    return 0
