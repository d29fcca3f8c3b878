"""`mlx_lm.share` between two ranks on this machine."""

import shutil
import subprocess
import sys

import pytest

# Each rank has a folder of its own, as on separate machines.
RANK = """
import os, sys
import mlx_like.compat
mlx_like.compat.install()
import mlx.core as mx
from mlx_lm import share
os.chdir(str(mx.distributed.init().rank()))
sys.argv = ["share", "--path", "model", "--tmpdir", "."]
share.main()
"""


@pytest.mark.skipif(not shutil.which("mpirun"), reason="it needs Open MPI")
def test_a_rank_that_lacks_a_folder_gets_it(tmp_path, monkeypatch):
    # Containers often have no other user.
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    files = {"config.json": b"{}", "parts/weights": bytes(range(256)) * 1000, "empty": b""}
    for name, content in files.items():
        (tmp_path / "0/model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "0/model" / name).write_bytes(content)
    (tmp_path / "1").mkdir()
    (tmp_path / "rank.py").write_text(RANK)
    command = [sys.executable, "-m", "mlx_like.launch", "-n", "2", "rank.py"]
    subprocess.run(command, cwd=tmp_path, timeout=200, check=True)
    assert {name: (tmp_path / "1/model" / name).read_bytes() for name in files} == files
