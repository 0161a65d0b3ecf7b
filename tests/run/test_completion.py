"""Presses Tab in real shells, and reads the line that results."""

import os
import shutil
import subprocess
import sys

import pexpect
import pytest

# How each shell starts without the user's files, and loads the script.
SHELLS = {
    "bash": ("--norc --noprofile", 'eval "$(tensorsan completion bash)"'),
    "zsh": ("-f", 'autoload compinit; compinit -u -D; eval "$(tensorsan completion zsh)"'),
    "fish": ("--no-config", "tensorsan completion fish | source"),
}
# After Tab, the keys that go to the start of the line, and make it show its words in place of running.
SHOW = "\x01printf '<%s>' \x05 end"
LINES = {
    "sel\t": ["selftest"],
    "run --keep\t": ["run", "--keep-going"],
    "run --nan tra\t": ["run", "--nan", "train me.py"],
    "run --suppress acc\t tra\t": ["run", "--suppress", "accepted.toml", "train me.py"],
    "run --ignore lost\t --fail-on e\t": ["run", "--ignore", "lost-write", "--fail-on", "error"],
    "help stri\t": ["help", "strides-ignored"],
    "help dangling-b\t": ["help", "dangling-blob"],
    "report sav\t --ht\t": ["report", "saved.json", "--html"],
    "lint acc\t tra\t": ["lint", "accepted.toml", "train me.py"],
    "repro --kind=wrong-s\t": ["repro", "--kind=wrong-stream"],
    "run train.py --data acc\t": ["run", "train.py", "--data", "accepted.toml"],
    "completion z\t": ["completion", "zsh"],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    for name in "train me.py", "accepted.toml", "saved.json":
        (tmp_path / name).touch()
    flags, setup = SHELLS[shell]
    kept = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    kept |= {"PATH": f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}", "EDITOR": "", "VISUAL": ""}
    variables = kept | {"HOME": str(tmp_path), "TERM": "dumb" if shell == "fish" else "vt100", "INPUTRC": os.devnull}
    options = {"cwd": tmp_path, "env": variables, "encoding": "utf-8", "dimensions": (24, 500), "timeout": 60}
    with pexpect.spawn(shell, flags.split(), **options) as terminal:
        terminal.sendline(f"{setup}; printf '<%s>' end")
        terminal.expect_exact("<end>")
        for typed, words in LINES.items():
            terminal.sendline(f"tensorsan {typed}{SHOW}")
            terminal.expect(r"((?:<[^<>%]*>)*)<end>")
            assert terminal.match[1] == "".join(f"<{word}>" for word in ["tensorsan", *words]), typed


def test_neither_the_command_line_nor_a_watched_program_imports_the_libraries(tmp_path):
    look = "import sys; print({'argcomplete', 'markdown_it'} & set(sys.modules))"
    (tmp_path / "look.py").write_text(f"import tensorsan.cli.main; tensorsan.cli.main.build_parser(); {look}")
    command = [sys.executable, "-m", "tensorsan", "run", tmp_path / "look.py"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "set()\n"
