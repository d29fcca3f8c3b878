"""Our launcher under MLX's names."""

import argparse
import sys
from collections.abc import Sequence

from mlx_like._distributed_utils.common import Host
from mlx_like.launch import main, run_ranks

__all__ = ["launch_jaccl", "launch_ring", "main"]


def launch_ring(
    parser: object, hosts: Sequence[Host], args: argparse.Namespace, command: Sequence[str]
) -> None:
    """Runs the command on each host, and exits if it fails. MPI takes the place of the ring."""
    if status := run_ranks([host.ssh_hostname for host in hosts], command, args.env, args.cwd):
        sys.exit(status)


launch_jaccl = launch_ring
