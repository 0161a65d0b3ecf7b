"""The cost of tensorsan on a transformer's training step on CUDA.

On a GPU it gives times beside plain torch, CUDA_LAUNCH_BLOCKING=1 and compute-sanitizer. Without one, times would mean
nothing, so it counts the extra work on the simulator.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from gaps import show_unchecked

HERE = Path(__file__).parent
SIMULATOR = HERE.parent / "tests" / "cudasim" / "run"
RUN = [sys.executable, "-m", "tensorsan", "run"]
SETTINGS = {"plain": [sys.executable], "--light": [*RUN, "--light"], "default": RUN, "--exact": [*RUN, "--exact"]}
TARGETS = {"--light": 1.1, "default": 1.5}


def figures(command, *options):
    done = subprocess.run([*command, HERE / "cuda_step.py", *options], capture_output=True, text=True)
    lines = [line for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode or not lines:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    flags = [word for word in map(str, command) if word.startswith("--")]
    show_unchecked(" ".join(flags) or "default", done.stderr)
    return json.loads(lines[-1])


def time_on_gpu():
    settings = {**SETTINGS, "CUDA_LAUNCH_BLOCKING=1": ["env", "CUDA_LAUNCH_BLOCKING=1", sys.executable]}
    if shutil.which("compute-sanitizer"):
        settings["compute-sanitizer"] = ["compute-sanitizer", "--tool", "memcheck", sys.executable]
    else:
        print("compute-sanitizer is not on PATH, so it is left out")
    plain = figures(settings.pop("plain"))
    print(f"{plain['gpu']}: a plain step takes {plain['seconds'] * 1000:.1f} ms")
    print(f"{'':24}{'time':>8}{'target':>8}{'reserved':>10}")
    for name, command in settings.items():
        own = figures(command)
        ratios = [own[key] / plain[key] for key in ("seconds", "reserved bytes")]
        print(f"{name:24}{ratios[0]:>8.2f}{TARGETS.get(name, ''):>8}{ratios[1]:>10.2f}")


def count_on_simulator():
    columns = ("synchronisations", "polls", "launches", "copied bytes", "set bytes", "reserved bytes")
    for title, options in (("torch's operators only", []), ("with one foreign launch", ["--kernel"])):
        results = {name: figures([SIMULATOR, *command], "--count", *options) for name, command in SETTINGS.items()}
        plain = results.pop("plain")
        print(f"\nOn the simulator, more than plain torch per step of {plain['operators']:.0f} operators: {title}")
        print(f"{'':10}" + "".join(f"{column:>18}" for column in columns))
        for name, own in results.items():
            print(f"{name:10}" + "".join(f"{own[column] - plain[column]:>18,.0f}" for column in columns))


if __name__ == "__main__":
    (time_on_gpu if os.path.exists("/dev/nvidiactl") else count_on_simulator)()
