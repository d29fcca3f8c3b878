"""The names that the signatures of `mlx_like.core` use for what its functions accept."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Protocol, TypeAlias

from mlx_like.core import Device, DeviceType, Stream, array


class SupportsArray(Protocol):
    """An array of another library, such as NumPy, or one of NumPy's scalars."""

    def __array__(self) -> Any: ...


Scalar: TypeAlias = bool | int | float | complex
Operand: TypeAlias = array | Scalar | SupportsArray
Nested: TypeAlias = Operand | Sequence[Any]
StreamOrDevice: TypeAlias = Stream | Device | DeviceType | None
AxisIndex: TypeAlias = int | slice | EllipsisType | array | SupportsArray | Sequence[Any] | None
Index: TypeAlias = AxisIndex | tuple[AxisIndex, ...]
