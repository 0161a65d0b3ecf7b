"""Other ways to launch, other allocators, --exact, the Python interface and selftest."""

import json

import pytest
from cuda_harness import HERE, SCENARIOS, assert_clean, assert_named, python, real_gpus, run_each, scenarios_in

BUGS, LEGAL, ROUTES, CHECKED = (SCENARIOS / f"{name}.py" for name in ("bugs", "legal", "routes", "checked"))


@pytest.mark.parametrize("options", [[], ["--exact"]], ids=["driver-api", "exact-reads"])
def test_bugs_are_named_and_their_twins_are_not(options):
    kinds = {name: kinds for name, kinds in scenarios_in(ROUTES).items() if name.startswith("exact") == bool(options)}
    jobs = {(name, *twin): [ROUTES, name, *twin] for name in kinds for twin in ([], ["--fixed"])}
    outcomes = run_each(jobs, ["--keep-going", *options])
    for name in kinds:
        assert_named(outcomes[name,], kinds[name], ROUTES)
        assert outcomes[name,].findings[0]["count"] == 1  # The twin's would be merged into it.
        assert (outcomes[name, "--fixed"].code, outcomes[name, "--fixed"].findings) == (0, [])


@pytest.fixture(scope="module")
def checked():
    return run_each({name: [CHECKED, name] for name in scenarios_in(CHECKED)})


@pytest.mark.parametrize("name", scenarios_in(CHECKED))
def test_python_interface(name, checked):
    assert checked[name].code == 0, checked[name].stderr
    assert "cudasim: skipped" not in checked[name].stderr


def test_an_error_stops_the_program_and_is_explained():
    done = python("-m", "tensorsan", "run", HERE / "cases" / "oob_write_saved_indices.py")
    assert (done.returncode, done.stdout) == (66, "")
    assert "tensor: float32[60, 64] on cuda:0" in done.stderr
    assert "without red zones, this would have hit an int64[900] tensor" in done.stderr
    assert "unchecked: cuda:0 reads" in done.stderr


def test_expandable_segments():
    env = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    legal = {name: [LEGAL, name] for name in ("counters_are_the_programs_own", "graph_of_operators_and_kernels")}
    bugs = {name: [BUGS, name] for name in ("overrun_of_a_large_tensor", "moved_by_resize")}
    watched, plain = run_each(legal | bugs, ["--keep-going"], env), run_each(legal, env=env)
    for name in legal:
        assert_clean(watched[name], plain[name])
    for name in bugs:
        assert_named(watched[name], scenarios_in(BUGS)[name], BUGS)


def test_another_allocator_is_said_to_be_unchecked(tmp_path):
    script = tmp_path / "start.py"
    script.write_text("import torch\ntorch.cuda.init()\nprint(torch.cuda.get_allocator_backend())\n")
    done = python("-m", "tensorsan", "run", script, env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})
    assert (done.returncode, done.stdout) == (0, "cudaMallocAsync\n")
    assert "only torch's native caching allocator is watched" in done.stderr


@pytest.mark.skipif(real_gpus(), reason="needs two GPUs that are known to be linked")
def test_a_pointer_of_a_peer_is_legal():
    job = {"peer": [HERE / "programs" / "peer_access.py"]}
    for options in ([], ["--exact"]):
        outcome = run_each(job, options, {"CUDASIM_PEER_ACCESS": "1"})["peer"]
        assert (outcome.code, outcome.stdout, outcome.findings) == (0, "12.0\n", []), outcome.stderr


@pytest.mark.skipif(real_gpus(), reason="only the simulator counts")
def test_a_step_of_plain_operators_never_makes_the_host_wait():
    def counts(*watcher):
        done = python(*watcher, HERE.parents[1] / "benchmarks" / "cuda_step.py", "--count")
        return json.loads(done.stdout)

    plain, watched = counts(), counts("-m", "tensorsan", "run")
    assert (watched["synchronisations"], watched["polls"]) == (plain["synchronisations"], plain["polls"])
    assert watched["launches"] == plain["launches"] + 2  # For the indices of the embedding and of the loss.


def test_selftest_catches_every_kind(tmp_path):
    done = python("-m", "tensorsan", "selftest", "--device", "cuda", "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stdout + done.stderr
    saved = json.loads((tmp_path / "out.json").read_text())
    assert len(saved["results"]) == 15 and len(saved["correct"]) == 6
    verdicts = {result["verdict"] for result in saved["results"] + saved["correct"]}
    assert verdicts - {"skipped"} == {"caught", "left alone"} and (real_gpus() or "skipped" not in verdicts)
    assert (
        f"CUDA driver {saved['versions']['CUDA driver']}" in done.stdout and saved["devices"]["cuda:0"] in done.stdout
    )
