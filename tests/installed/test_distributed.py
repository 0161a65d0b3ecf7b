"""Jobs on torch's own launcher, over loopback."""

import socket
import subprocess

import pytest

JOB = """
    import ctypes, sys
    import torch, torch.distributed as dist

    dist.init_process_group("gloo")
    x = torch.zeros(16)
    dist.barrier()
    if str(dist.get_rank()) in sys.argv[1]:
        ctypes.memset(x.data_ptr(), 1, 4096)
    dist.all_reduce(x)
    dist.destroy_process_group()
"""

TRAINING = """
    import atexit, os, sys
    import torch, torch.distributed as dist
    from torch.distributed import fsdp
    from torch.distributed.device_mesh import init_device_mesh

    def ddp(model):
        return torch.nn.parallel.DistributedDataParallel(model)

    def ddp_with_views(model):
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def flat_fsdp(model):
        policy = fsdp.wrap.ModuleWrapPolicy([torch.nn.Linear])
        return fsdp.FullyShardedDataParallel(model, device_id=torch.device("cpu"), auto_wrap_policy=policy)

    def fully_shard(model):
        mesh = init_device_mesh("cpu", (2,))
        for part in (model[0], model[3], model):
            fsdp.fully_shard(part, mesh=mesh)
        return model

    dist.init_process_group("gloo")
    for wrap in [ddp, ddp_with_views, flat_fsdp] + [fully_shard] * hasattr(fsdp, "fully_shard"):
        torch.manual_seed(0)
        layers = torch.nn.Linear(7, 33), torch.nn.LayerNorm(33), torch.nn.GELU(), torch.nn.Linear(33, 3)
        model = wrap(torch.nn.Sequential(*layers))
        optimizer = torch.optim.AdamW(model.parameters())
        torch.manual_seed(dist.get_rank())
        for step in range(4):
            optimizer.zero_grad()
            loss = model(torch.randn(5, 7)).square().mean()
            loss.backward()
            optimizer.step()
        losses = [None, None]
        dist.all_gather_object(losses, loss.item())
        if dist.get_rank() == 0:
            print(wrap.__name__, losses)
    dist.barrier()
    dist.destroy_process_group()
    # Also in plain torch, a gloo thread that drops a tensor while Python shuts down aborts the process.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)
"""
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture
def torchrun():
    """The port stays bound, so that no other test is given it. torch may still listen on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        yield ["python", "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]


def run_job(installed, torchrun, *arguments, mode=()):
    command = ["tensorsan", "run", *mode, "--json", "report.json", "--", *torchrun, "--nproc-per-node=2", *arguments]
    return installed.run(*command, **LOOPBACK)


def test_rank_and_line_are_named_and_the_other_ranks_failure_is_no_finding(installed, torchrun):
    installed.write("job.py", JOB)
    done = run_job(installed, torchrun, "job.py", "1")
    assert done.returncode == 66
    assert installed.places() == [("out-of-bounds-write", 8)]
    assert installed.report()["findings"][0]["rank"] == 1 and "seen: on rank 1 (pid " in done.stderr


def test_the_same_finding_on_every_rank_prints_once(installed, torchrun):
    installed.write("job.py", JOB)
    done = run_job(installed, torchrun, "job.py", "01", mode=["--keep-going"])
    assert (done.returncode, done.stderr.count("error[out-of-bounds-write]")) == (66, 1)
    [finding] = installed.report()["findings"]
    assert (finding["count"], finding["ranks"]) == (2, [0, 1]) and "on ranks 0-1" in done.stderr


def test_ddp_and_fsdp_are_clean_and_unchanged(installed, torchrun):
    installed.write("train.py", TRAINING)
    plain = installed.check(*torchrun, "--nproc-per-node=2", "train.py", **LOOPBACK)
    done = run_job(installed, torchrun, "train.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout == plain and "flat_fsdp [" in plain
    assert installed.report()["findings"] == []


def test_two_nodes_write_a_report_each_and_report_merges_them(installed, torchrun):
    installed.write("job.py", JOB)
    (installed.folder / "reports").mkdir()
    command = ["tensorsan", "run", "--keep-going", "--json", "reports/{host}-{pid}.json", "--", *torchrun, "--nnodes=2"]
    options = {"cwd": installed.folder, "env": installed.variables(**LOOPBACK)}
    nodes = [subprocess.Popen([*command, f"--node-rank={node}", "job.py", "01"], **options) for node in range(2)]
    try:
        assert [node.wait(300) for node in nodes] == [66, 66]
    finally:
        for node in nodes:
            node.terminate()
    done = installed.run("tensorsan", "report", "reports")
    assert (done.returncode, done.stdout.count("error[")) == (66, 1)
    assert "seen: 2 times, on ranks 0-1" in done.stdout


def test_slurm_task_knows_its_rank(installed):
    installed.write("job.py", "import ctypes\nctypes.string_at(8, 1)")
    installed.run("tensorsan", "run", "--json", "{rank}.json", "job.py", SLURM_PROCID="5")
    [finding] = installed.report("5.json")["findings"]
    assert (finding["rank"], finding["host"]) == (5, socket.gethostname())
