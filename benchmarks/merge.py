"""Times `tensorsan report` on the reports of a large job. The target is a few seconds for 1,000 files."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorsan.finding import Access, Finding, Frame, Report, Step, TensorInfo
from tensorsan.report.json_format import render_json


def finding(line: int, rank: int) -> Finding:
    frame = Frame("/project/train.py", line, "step", 4, line, 30, "    lib.fill(x.data_ptr(), 97)")
    return Finding(
        "use-after-free",
        "error",
        "fill wrote a float32[96] tensor that was freed",
        culprit=frame,
        callers=[frame] * 3,
        tensor=TensorInfo("float32", 4, (96,), (1,), 0, 384),
        access=Access("element [0]", 0, 4),
        story=[Step(role, frame, f"{role} here") for role in ("made", "exposed", "freed")],
        rank=rank,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--findings", type=int, default=10, help="in each file")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(args.files):
            report = Report([finding(line + 1, rank) for line in range(args.findings)])
            Path(folder, f"{rank}.json").write_text(render_json(report))
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "tensorsan", "report", folder], capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.stdout.count("error[") != args.findings:
        sys.exit(f"the merged report is wrong:\n{done.stdout}{done.stderr}")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{args.files} files of {args.findings} findings: {seconds:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB"
    )


if __name__ == "__main__":
    main()
