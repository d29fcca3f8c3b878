"""Groups of processes on this machine. group_cases.py has what each member checks."""

import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import mlx_like.core as mx
import pytest

import group_cases
import mlx_like.nn as nn
from conftest import GPU_COUNT, PATIENCE
from libraries import build_library
from mlx_like.nn.layers.distributed import shard_inplace

EXAMPLE = Path(__file__).parents[3] / "examples" / "train_distributed.py"
ON_THIS_MACHINE = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_coll": "^hcoll,ucc",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "MLX_LIKE_COLLECTIVE_TIMEOUT": str(PATIENCE),
}
PRELUDE = """
import os, signal, sys, time
import mlx_like.core as mx
dist = mx.distributed
def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
def attempt(function):
    try:
        say("result", function())
    except (RuntimeError, ValueError, IndexError) as error:
        say("error", error)
"""


def run(command, **settings):
    environment = os.environ | ON_THIS_MACHINE | settings
    with subprocess.Popen(
        list(map(str, command)),
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            out, errors = process.communicate(timeout=3 * PATIENCE)
        finally:
            process.terminate()  # Unlike a kill, it lets mpirun end the ranks.
    return SimpleNamespace(status=process.returncode, out=out, errors=errors)


def mpirun(size, *options):
    if shutil.which("mpirun") is None:
        pytest.skip("Open MPI is not installed")
    return ["mpirun", "--oversubscribe", "--bind-to", "none", *options, "-n", size]


def program(source):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]


def on_two_cpus(source, *options, **settings):
    return run([*mpirun(2, *options), *program(source)], MLX_LIKE_BACKEND="none", **settings)


def like_torchrun(rank, size):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    names = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "MASTER_PORT": port - 1}
    return {"MASTER_ADDR": "127.0.0.1"} | {name: str(value) for name, value in names.items()}


def need_nccl(gpus=1):
    if gpus > GPU_COUNT or not mx.distributed.is_available("nccl"):
        pytest.skip(f"it needs NCCL and {gpus} GPUs")


@pytest.fixture(scope="module", params=["any 2", "mpi 4", "nccl 1"])
def job(request, tmp_path_factory):
    """One run of all the cases. Ranks that share a GPU use MPI, and the four have none."""
    backend, size = request.param.split()
    if backend == "nccl":
        need_nccl()
    folder = tmp_path_factory.mktemp("reports")
    settings = {"MLX_LIKE_BACKEND": "none"} if backend == "mpi" else {}
    done = run([*mpirun(size), sys.executable, group_cases.__file__, folder, backend], **settings)
    reports = [json.loads(file.read_text()) for file in folder.glob("*.json")]
    return SimpleNamespace(backend=backend, size=int(size), reports=reports, done=done)


def test_the_members_find_each_other_and_end_cleanly(job):
    assert job.done.status == 0, job.done.errors
    assert [report["size"] for report in job.reports] == [job.size] * job.size
    has_nccl = (
        job.backend != "mpi" and job.size <= GPU_COUNT and mx.distributed.is_available("nccl")
    )
    for report in job.reports:
        segment = next(s for s in report["plan"].split("Segment") if "collective 'all_sum'" in s)
        assert ("gpu" if has_nccl else "cpu") in segment.splitlines()[0]


@pytest.mark.parametrize("name", group_cases.CASES)
def test_on_every_member(job, name):
    if job.size == 1 and name in group_cases.NEED_PEERS:
        pytest.skip("it needs another member")
    outcomes = [report.get(name, job.done.errors) for report in job.reports]
    assert outcomes == ["passed"] * job.size, "\n".join(outcomes)


def test_a_process_alone_is_a_group_of_one(device):
    group, x = mx.distributed.init(), mx.arange(3)
    assert (group.rank(), group.size()) == (0, 1)
    for name in ("all_sum", "all_max", "all_min", "all_gather", "sum_scatter"):
        assert getattr(mx.distributed, name)(x, group=group).tolist() == [0, 1, 2]
    assert nn.average_gradients([x])[0] is x


def test_what_needs_a_peer_is_refused():
    with pytest.raises(ValueError, match="one member"):
        mx.distributed.send(mx.ones(1), 1)
    with pytest.raises(ValueError, match="one member"):
        mx.distributed.recv_like(mx.ones(1), 1)
    with pytest.raises(RuntimeError, match="strict"):
        mx.distributed.init(strict=True)
    with pytest.raises(RuntimeError, match="split"):
        mx.distributed.init().split(0)
    with pytest.raises(ValueError, match="pigeon"):
        mx.distributed.init(backend="pigeon")
    assert not mx.distributed.is_available("ring")


@pytest.mark.parametrize("segments", [[2], [0.25]])
def test_each_segment_of_a_fused_weight_is_divided(segments):
    layer = nn.Linear(1, 8).update({"bias": mx.arange(8)})
    second_of_two = SimpleNamespace(rank=lambda: 1, size=lambda: 2)
    shard_inplace(layer, "all-to-sharded", segments=segments, group=second_of_two)
    assert layer.bias.tolist() == [1, 5, 6, 7]


SLURM = {"SLURM_PROCID": "1", "SLURM_NTASKS": "3", "SLURM_LOCALID": "1"}
TORCHRUN = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (SLURM, "No mpirun, torchrun or srun"),
        (SLURM | {"SLURM_STEP_NODELIST": "localhost"}, "the 3 processes of srun"),
        (TORCHRUN, "the 2 processes of torchrun"),
        (TORCHRUN | {"RANK": "2"}, "must be below WORLD_SIZE"),
        (TORCHRUN | {"RANK": "one"}, "RANK is 'one'"),
        (TORCHRUN | {"MLX_LIKE_COLLECTIVE_TIMEOUT": "-1"}, "positive number of seconds"),
        ({"PMI_RANK": "0", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0"}, "MPICH"),
        (OPEN_MPI | {"MLX_LIKE_MPI_LIBRARY": "absent.so"}, "Open MPI was not found"),
    ],
)
def test_init_says_why_nothing_connects_the_processes(variables, words):
    source = "attempt(lambda: dist.init(strict=True))"
    assert words in run(program(source), MLX_LIKE_BACKEND="none", **variables).out


ANOTHER_MPI = r"""
    #include <string.h>
    int MPI_Get_library_version(char* s, int* n) { strcpy(s, "MPICH 4.2\nmore"); return 0; }
"""


def test_another_mpi_is_refused_by_name(tmp_path):
    library = build_library(tmp_path / "libmpi.so", ANOTHER_MPI)
    settings = OPEN_MPI | {"MLX_LIKE_MPI_LIBRARY": str(library), "MLX_LIKE_BACKEND": "none"}
    done = run(program("say(dist.is_available()); attempt(dist.init)"), **settings)
    assert done.out.startswith("False\nerror")
    assert "is MPICH 4.2, but only Open MPI" in done.out


def test_open_mpi_is_sought_beside_mpirun(tmp_path):
    if mx.distributed.is_available("mpi"):
        pytest.skip("another one is found first")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "mpirun").touch()
    library = build_library(tmp_path / "lib" / "libmpi.so.40", ANOTHER_MPI)
    done = run(program("attempt(dist.init)"), **OPEN_MPI, PATH=str(tmp_path / "bin"))
    assert f"{library} is MPICH" in done.out


@pytest.mark.parametrize(
    "variables",
    [
        TORCHRUN,
        {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "localhost"},
        {"MLX_RANK": "1", "MLX_WORLD_SIZE": "2"},
        {"MLX_RANK": "1", "MLX_HOSTFILE": "hosts.json"},
    ],
)
def test_a_rank_that_nothing_connects_never_goes_on_alone(variables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hosts.json").write_text('[["127.0.0.1:5000"], ["127.0.0.1:5001"]]')
    source = "attempt(dist.init); attempt(lambda: dist.all_sum(mx.ones(1)))"
    lines = run(program(source), MLX_LIKE_BACKEND="none", **variables).out.splitlines()
    assert [line[:45] for line in lines] == ["error [init] Nothing connects the 2 processes"] * 2


def test_the_transports_of_mlx_connect_through_a_library_of_ours():
    source = """
        groups = [dist.init(strict=True, backend=name) for name in ("ring", "jaccl")]
        say(*(dist.all_sum(mx.array(1), group=group).item() for group in groups))
    """
    done = run([*mpirun(2), *program(source)], MLX_LIKE_BACKEND="none")
    assert done.out.split() == ["2"] * 4, done.errors


def test_a_launcher_of_one_process_needs_no_library(tmp_path):
    (tmp_path / "hosts").write_text("\n")
    variables = {"MLX_RANK": "0", "MLX_HOSTFILE": str(tmp_path / "hosts")}
    done = run(program("say(dist.init().size())"), MLX_LIKE_BACKEND="none", **variables)
    assert done.out == "1\n"


KILLED = """
    rank = dist.init().rank()
    mx.eval(dist.all_sum(mx.ones(1)))
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for _ in range(2):
        attempt(lambda: dist.all_sum(mx.ones(1)).item())
    attempt(lambda: mx.ones(3).sum().item())
"""


def test_a_killed_rank_ends_the_job():
    assert on_two_cpus(KILLED).status != 0


def test_a_killed_rank_gives_the_others_an_error_if_the_launcher_spares_them():
    done = on_two_cpus(KILLED, "--enable-recovery", MLX_LIKE_COLLECTIVE_TIMEOUT="2")
    first, second, local = done.out.splitlines()
    assert first.startswith("error [all_sum] The other members did not answer in 2 s")
    assert second.startswith("error [all_sum] An earlier collective failed")
    assert local == "result 3.0"


def test_a_rank_that_exits_without_a_collective_is_named():
    done = on_two_cpus("""
        total = dist.all_sum(mx.ones(1))
        if dist.init().rank() == 0:
            attempt(total.item)
    """)
    assert "Rank 1 has exited without it" in done.out


def test_a_failed_input_is_an_error_on_every_rank_and_shifts_no_later_collective():
    done = on_two_cpus("""
        rank = dist.init().rank()
        (x,) = mx.host_call(lambda: [1.0][rank], [], [()], [mx.float32])
        first, second = dist.all_sum(x), dist.all_sum(mx.array(5.0))
        attempt(first.item)
        attempt(second.item)
    """)
    assert [line.split()[0] for line in done.out.splitlines()] == ["error"] * 4
    assert "Rank 1 failed: [all_sum] It did not run" in done.out


@pytest.mark.parametrize(("count", "dtype"), [(4, "float32"), (3, "int32")])
def test_a_message_of_another_size_or_dtype_is_an_error(count, dtype):
    done = on_two_cpus(f"""
        if dist.init().rank() == 0:
            attempt(dist.send(mx.ones(3), 1).tolist)
        else:
            attempt(dist.recv(({count},), mx.{dtype}, 0).tolist)
    """)
    assert f"[recv] This member has {count} elements of {dtype}, but another" in done.out


@pytest.mark.parametrize(
    "other", ["all_sum(mx.ones(4))", "all_sum(mx.ones(3, mx.int32))", "all_max(mx.ones(3))"]
)
def test_collectives_that_do_not_match_are_an_error_on_every_rank(other):
    done = on_two_cpus(f"""
        attempt((dist.{other} if dist.init().rank() else dist.all_sum(mx.ones(3))).tolist)
    """)
    assert done.out.count("but another has a different op, dtype or size") == 2


def test_a_process_exits_while_its_collectives_wait():
    done = on_two_cpus(
        """
        mx.async_eval(dist.recv((1,), mx.float32, 1 - dist.init().rank()), dist.all_sum(mx.ones(9)))
        while "the collective 'recv'" not in mx.stream_report():
            pass
        """,
        MLX_LIKE_COLLECTIVE_TIMEOUT="1e6",
    )
    assert done.status == 0, done.errors


def test_nccl_starts_from_the_variables_of_torchrun():
    need_nccl()
    source = """
        dist.init(strict=True)
        total = dist.all_sum(mx.arange(3), stream=mx.cpu)
        mx.explain(total)
        assert total.tolist() == [0, 1, 2]
    """
    done = run(program(source), **like_torchrun(0, 1))
    assert done.status == 0, done.errors
    assert "collective 'all_sum'" in done.out


def test_nccl_gives_up_on_a_rank_that_never_starts():
    need_nccl()
    settings = like_torchrun(0, 2) | {"MLX_LIKE_COLLECTIVE_TIMEOUT": "3"}
    done = run(program("attempt(dist.init)"), **settings)
    assert "error [init] The other members did not answer" in done.out, done.errors
    assert done.status == 0, done.errors


def test_the_example_has_the_same_losses_on_one_process_and_on_two():
    command = [sys.executable, EXAMPLE, "--steps", "20"]
    alone, pair = run(command), run([*mpirun(2), *command])
    assert (alone.status, pair.status) == (0, 0), alone.errors + pair.errors
    expected, losses = (
        [float(line.split()[-1]) for line in done.out.splitlines() if line.startswith("step")]
        for done in (alone, pair)
    )
    assert losses == pytest.approx(expected, abs=1e-3)
    assert losses[-1] < losses[0]
