"""`python -m mlx_like.launch`, with ranks on this machine that only report what they were given."""

import json
import os
import subprocess
import sys

import pytest

REPORT = """
import os, sys
names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "COLOUR"
os.write(1, f"{' '.join(map(os.environ.get, names))} {sys.argv[1:]}\\n".encode())
"""


@pytest.fixture
def launch(tmp_path):
    """The only mpirun is one that a test puts into the folder."""

    def run(*arguments, start=("-m", "mlx_like.launch")):
        search = os.pathsep.join(map(os.path.abspath, sys.path))
        return subprocess.run(
            [sys.executable, *start, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PATH": str(tmp_path), "PYTHONPATH": search},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    (tmp_path / "report.py").write_text(REPORT)
    return run


def test_each_rank_learns_its_number_also_through_the_entry_point_of_mlx(launch):
    entry = "from mlx._distributed_utils.launch import main; raise SystemExit(main())"
    start = ("-c", f"import mlx_like.compat; mlx_like.compat.install(); {entry}")
    done = launch("-n", "2", "--env", "COLOUR=a=b", "report.py", "-n", "7", start=start)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"{i} {i} 2 a=b ['-n', '7']" for i in range(2)]


def test_a_rank_that_fails_ends_the_others(launch, tmp_path):
    program = "import os, signal\nif os.environ['RANK'] == '1': raise SystemExit(3)\nsignal.pause()"
    (tmp_path / "fail.py").write_text(program)
    assert launch("-n", "3", "fail.py").returncode == 3


def test_mpirun_starts_the_ranks_where_there_is_one(launch, tmp_path):
    (tmp_path / "mpirun").write_text('#!/bin/sh\necho "$COLOUR $*"\n')
    (tmp_path / "mpirun").chmod(0o755)
    hosts = {"backend": "ring", "envs": ["COLOUR=red"], "hosts": [{"ssh": "localhost"}] * 2}
    (tmp_path / "hosts.json").write_text(json.dumps(hosts))
    done = launch("--hostfile", "hosts.json", "--", "program", "-x")
    assert done.stdout == "red -n 2 --bind-to none --oversubscribe -x COLOUR program -x\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a script"),
        (["-n", "0", "report.py"], "at least one rank"),
        (["--backend", "mpi", "report.py"], "mpirun is not on the PATH"),
        (["--env", "COLOUR", "report.py"], "NAME=VALUE"),
        (["--hostfile", "report.py", "report.py"], "not a JSON list of hosts"),
        (["absent"], "No such file"),
    ],
)
def test_a_mistake_gets_a_message(launch, arguments, cause):
    done = launch(*arguments)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
