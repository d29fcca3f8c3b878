"""The names that the signatures of `mlx_like.core` use for what its functions accept."""

import os
from collections.abc import Sequence
from types import EllipsisType
from typing import IO, Any, ParamSpec, Protocol, TypeAlias, TypeVar

from mlx_like.core import Device, DeviceType, Stream, ThreadLocalStream, array


class SupportsArray(Protocol):
    """An array of another library, such as NumPy, or one of NumPy's scalars."""

    def __array__(self) -> Any: ...


class SupportsMlxArray(Protocol):
    """An object that can stand for one of our arrays."""

    def __mlx_array__(self) -> array: ...


# The parameters and the result of a function that is transformed.
P = ParamSpec("P")
R = TypeVar("R")

Scalar: TypeAlias = bool | int | float | complex
Operand: TypeAlias = array | Scalar | SupportsArray | SupportsMlxArray
Nested: TypeAlias = Operand | Sequence[Any]
StreamOrDevice: TypeAlias = Stream | ThreadLocalStream | Device | DeviceType | None
AxisIndex: TypeAlias = int | slice | EllipsisType | array | SupportsArray | Sequence[Any] | None
Index: TypeAlias = AxisIndex | tuple[AxisIndex, ...]
File: TypeAlias = str | os.PathLike[str] | IO[bytes]
