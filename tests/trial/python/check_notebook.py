"""Starts a notebook's kernel in this environment, where `import mlx` must give our package."""

from jupyter_client.manager import run_kernel

with run_kernel() as client:
    cell = "import mlx.core as mx, mlx_like.core; assert mx.array is mlx_like.core.array"
    reply = client.execute_interactive(cell, timeout=60)["content"]
assert reply["status"] == "ok", reply
