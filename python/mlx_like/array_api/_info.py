import mlx_like.core as mx
from mlx_like.core import Device, Dtype

from ._shared import INDEX, Place

_MAX_RANK = 32
_NUMERIC = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64"
_DTYPES = {"bool": mx.bool_} | {name: getattr(mx, name) for name in _NUMERIC.split()}


class Info:
    """What the namespace offers, which is the same on every device."""

    def capabilities(self) -> dict[str, bool | int]:
        """Which optional parts of the standard work, and the highest rank."""
        return {
            "boolean indexing": False,
            "data-dependent shapes": True,
            "max dimensions": _MAX_RANK,
        }

    def default_device(self) -> Device:
        """The device on which ops run unless they are given one."""
        return mx.default_device()

    def devices(self) -> list[Device]:
        """The CPU and every GPU."""
        return [Device(kind, i) for kind in (mx.cpu, mx.gpu) for i in range(mx.device_count(kind))]

    def default_dtypes(self, *, device: Place = None) -> dict[str, Dtype]:
        """The dtype of each kind that is used when none is given."""
        return {
            "real floating": mx.float32,
            "complex floating": mx.complex64,
            "integral": mx.int32,
            "indexing": INDEX,
        }

    def dtypes(
        self, *, device: Place = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, Dtype]:
        """The standard's dtypes that exist here, by name: all, or those of a kind."""
        return {name: d for name, d in _DTYPES.items() if kind is None or mx.isdtype(d, kind)}


def __array_namespace_info__() -> Info:
    """An object that lists the namespace's devices, dtypes and capabilities."""
    return Info()
