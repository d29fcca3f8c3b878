"""MLX's host files."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self


@dataclass
class Host:
    """Where one rank runs."""

    rank: int
    ssh_hostname: str
    ips: list[str] = field(default_factory=list)
    rdma: list[str | None] = field(default_factory=list)


@dataclass
class Hostfile:
    """The ranks' hosts, and perhaps a backend and variables of the form NAME=VALUE."""

    hosts: list[Host]
    backend: str = ""
    envs: list[str] = field(default_factory=list)

    @classmethod
    def from_file(cls, hostfile: str | os.PathLike[str]) -> Self:
        """Reads a JSON list of {"ssh": HOST}, or an object that has such a list as "hosts"."""
        try:
            content = json.loads(Path(hostfile).read_bytes())
            if isinstance(content, list):
                content = {"hosts": content}
            hosts = [
                Host(rank, host["ssh"], host.get("ips", []), host.get("rdma", []))
                for rank, host in enumerate(content["hosts"])
            ]
        except OSError as error:
            raise ValueError(f"[launch] Cannot read {hostfile}: {error.strerror}.") from error
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f'[launch] {hostfile} is not a JSON list of hosts such as {{"ssh": "localhost"}}.'
            ) from error
        return cls(hosts, content.get("backend", ""), content.get("envs", []))
