"""Each route and each fault of several steps, from the recording to the script. Forks keep it quick."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import build, programs

from tensorsan import options
from tensorsan.console import Progress
from tensorsan.log import Log, read_log
from tensorsan.repro import tape
from tensorsan.repro.aim import Aim
from tensorsan.repro.fault import first_fault
from tensorsan.repro.oracle import Oracle
from tensorsan.repro.reducer import Reducer
from tensorsan.runner.command import START_FOLDER

HERE = Path(__file__).parent
CASES = re.findall(
    r"^=== ([^\n]*): ([\w-]+)\n(.*?)^---\n(.*?)(?:\n\n|\n\Z)", (HERE / "cases.txt").read_text(), re.M | re.S
)


class WarmOracle(Oracle):
    def fresh(self, script):
        return self.quick(script)

    def close(self):
        pass


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    oracle = WarmOracle(sys.executable, str(tmp_path_factory.mktemp("trials")), Aim(), options.Options())
    yield oracle
    Oracle.close(oracle)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    build.plain(), build.extension(), build.cython_module()
    folder, log = tmp_path_factory.mktemp("tapes"), Log()
    paths = [programs.write(folder, case[2], f"case{number}.py") for number, case in enumerate(CASES)]
    Aim().save(str(folder))
    environment = programs.environment()
    environment["PYTHONPATH"] = f"{START_FOLDER}:{environment['PYTHONPATH']}"
    environment[options.ENVIRONMENT_VARIABLE] = options.encode(
        log.path, options.Options(record=json.dumps([str(folder), [], False]))
    )
    words = [word for path, case in zip(paths, CASES, strict=True) for word in (path, case[1])]
    pids = map(int, subprocess.check_output([sys.executable, HERE / "fork_each.py", *words], env=environment).split())
    events = read_log(log.path)[0].values()
    return {
        case[0]: (tape.load(str(folder), pid), first_fault((e for e in events if e.pid == pid), Aim(kind=case[1])))
        for case, pid in zip(CASES, pids, strict=True)
    }


@pytest.mark.parametrize(("name", "kind", "pieces"), [(c[0], c[1], c[3]) for c in CASES], ids=[c[0] for c in CASES])
def test_case(recordings, oracle, name, kind, pieces):
    recorded, fault = recordings[name]
    assert (fault.kind, fault.finding.severity == "note") == (kind, name.startswith("note: "))
    oracle.wanted = fault.counts
    result = Reducer(recorded, fault, oracle, Progress(io.StringIO()), anonymous=True).reduce(120)
    script = result.script.text
    print(script)
    assert (result.fault.kind, result.ending, result.kept) == (kind, "", [])
    assert len(script) < 1200
    for piece in pieces.splitlines():
        assert piece[1:] not in script if piece.startswith("!") else piece.replace("\\n", "\n") in script
