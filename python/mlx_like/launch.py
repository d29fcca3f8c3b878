"""Starts the ranks of a distributed program. It takes the options of MLX's `mlx.launch`."""

import argparse
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

from mlx_like._distributed_utils.common import Hostfile

__all__ = ["main", "run_ranks"]

_THIS_MACHINE = {"127.0.0.1", "::1", "localhost"}
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _run_together(
    command: Sequence[str], environments: Sequence[dict[str, str]], cwd: str | None
) -> int:
    """The first failure ends the others, which would wait for that rank forever."""
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for environment in environments:
            stdin = subprocess.DEVNULL if processes else None
            processes.append(subprocess.Popen(command, cwd=cwd, env=environment, stdin=stdin))
        while True:
            statuses = [process.poll() for process in processes]
            if failure := next(filter(None, statuses), 0):
                return failure if failure > 0 else 128 - failure
            if None not in statuses:
                return 0
            time.sleep(_POLL_SECONDS)
    finally:
        _stop(processes)


def run_ranks(
    hosts: Sequence[str],
    command: Sequence[str],
    variables: Sequence[str] = (),
    cwd: str | None = None,
    *,
    backend: str | None = None,
    mpi_arguments: Sequence[str] = (),
    nccl_port: int | None = None,
) -> int:
    """Runs the command once for each entry of `hosts`, and returns the exit status.

    Open MPI's mpirun starts the ranks. Those on this machine need none if they connect by NCCL.
    """
    if malformed := [text for text in variables if not text.partition("=")[1]]:
        raise ValueError(f"[launch] The variable {malformed[0]!r} must be written NAME=VALUE.")
    given = dict(text.split("=", 1) for text in variables)
    environment = {**os.environ, **given}
    is_local = _THIS_MACHINE.issuperset(hosts)
    mpirun = shutil.which("mpirun")

    if is_local and (backend == "nccl" or (backend != "mpi" and mpirun is None)):
        environment["WORLD_SIZE"] = str(len(hosts))
        environment["NCCL_COMM_ID"] = f"127.0.0.1:{nccl_port or _free_port()}"
        ranks = [{**environment, "RANK": str(i), "LOCAL_RANK": str(i)} for i in range(len(hosts))]
        return _run_together(command, ranks, cwd)

    if mpirun is None:
        raise ValueError("[launch] These ranks need Open MPI, but its mpirun is not on the PATH.")
    options = ["-n", str(len(hosts)), "--bind-to", "none"]
    options += ["--oversubscribe"] if is_local else ["--host", ",".join(hosts)]
    for name in given:
        options += ["-x", name]
    return _run_together([mpirun, *options, *mpi_arguments, *command], [environment], cwd)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m mlx_like.launch", description=__doc__)
    add = parser.add_argument
    add("-n", "--repeat-hosts", type=int, default=1, help="the number of ranks on each host")
    add("--hosts", default="127.0.0.1", help="host names, with commas between them")
    add("--hostfile", help="a JSON file of hosts, in their place")
    add(
        "--backend",
        choices=["mpi", "nccl", "ring", "jaccl", "jaccl-ring"],
        help="nccl needs no MPI",
    )
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="a variable to set")
    add("--mpi-arg", action="append", default=[], help="more arguments for mpirun")
    add("--cwd", help="the ranks' working folder")
    add("--nccl-port", type=int, help="where ranks without MPI meet; by default a free port")
    add("--python", default=sys.executable, help="the interpreter for a .py file")
    add("--print-python", action="store_true", help="print this interpreter's path, and exit")
    add("--verbose", action="store_true", help="print the command and its hosts")
    for of_the_ring in (["--connections-per-ip"], ["-p", "--starting-port"]):
        add(*of_the_ring, help=argparse.SUPPRESS)
    add("command", nargs=argparse.REMAINDER, help="a script or a program, and its arguments")
    return parser


def main() -> int:
    """The command line. It returns the exit status."""
    parser = _parser()
    options = parser.parse_args()
    if options.print_python:
        print(sys.executable)
        return 0
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("name a script or a program")
    if command[0].endswith(".py"):
        command = [options.python, *command]
    # As an exception, it lets the ranks be stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        listed = Hostfile.from_file(options.hostfile) if options.hostfile else Hostfile([])
        names = (
            [h.ssh_hostname for h in listed.hosts] if options.hostfile else options.hosts.split(",")
        )
        hosts = [name for name in names for _ in range(options.repeat_hosts)]
        if not hosts:
            parser.error("there must be at least one rank")
        if options.verbose:
            print(f"Running {shlex.join(command)} on {', '.join(hosts)}", file=sys.stderr)
        return run_ranks(
            hosts,
            command,
            listed.envs + options.env,
            options.cwd,
            backend=options.backend or listed.backend,
            mpi_arguments=[word for text in options.mpi_arg for word in shlex.split(text)],
            nccl_port=options.nccl_port,
        )
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.exit(main())
