"""What `load` gives for an archive some of whose members cannot be arrays."""

from collections.abc import Mapping
from typing import Any


class PartialArchive(dict[str, Any]):
    """The members that loaded. Asking for one of the others raises the reason."""

    reasons: Mapping[str, str] = {}

    def __missing__(self, name: str) -> Any:
        if name in self.reasons:
            raise ValueError(self.reasons[name])
        raise KeyError(name)

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self or name in self.reasons else default
