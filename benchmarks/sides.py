"""Each framework behind one interface, so that a workload is written and timed once for all."""

import abc
import functools
import importlib
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import mlx_like.core as mx
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Function = Callable[..., Any]


class Side(abc.ABC):
    xp: ModuleType

    @abc.abstractmethod
    def array(self, values: Floats, dtype: str = "float32") -> Any:
        """The values on the device, where they have arrived by the time this returns."""

    @abc.abstractmethod
    def wait(self, result: Any) -> None:
        """Waits for the result and for the work that was queued before it."""

    @abc.abstractmethod
    def to_numpy(self, result: Any) -> Floats: ...

    def prepare(self, function: Function) -> Function:
        """The function as this side runs it. When it returns, its work has been queued."""
        return function

    def hop(self, x: Any) -> Any:
        """Adds 1 on the GPU, and halves that on the CPU."""
        raise TypeError(f"{type(self).__name__} has no GPU.")


class Ours(Side):
    xp = mx

    def array(self, values: Floats, dtype: str = "float32") -> mx.array:
        # The product is an op, so its result lives on the default device.
        x = (mx.array(values) * 1).astype(getattr(mx, dtype))
        mx.eval(x)
        return x

    def wait(self, result: mx.array) -> None:
        mx.eval(result)

    def to_numpy(self, result: mx.array) -> Floats:
        return np.array(result.astype(mx.float32))

    def prepare(self, function: Function) -> Function:
        def queue(*inputs: mx.array) -> Any:
            result = function(*inputs)
            mx.async_eval(result)
            return result

        return queue

    def hop(self, x: mx.array) -> mx.array:
        return mx.multiply(x + 1, 0.5, stream=mx.cpu)


class Torch(Side):
    def __init__(self) -> None:
        self.xp = importlib.import_module("torch")
        if not self.xp.cuda.is_available():
            raise ImportError("it finds no GPU")

    def array(self, values: Floats, dtype: str = "float32") -> Any:
        x = self.xp.from_numpy(values).cuda().to(getattr(self.xp, dtype))
        self.wait(x)
        return x

    def wait(self, result: Any) -> None:
        self.xp.cuda.synchronize(result.device)

    def to_numpy(self, result: Any) -> Floats:
        return np.asarray(result.float().cpu())

    def hop(self, x: Any) -> Any:
        return ((x + 1).cpu() * 0.5).cuda()


class CompiledTorch(Torch):
    def prepare(self, function: Function) -> Function:
        compiled: Function = self.xp.compile(function)
        return compiled


class Jax(Side):
    def __init__(self) -> None:
        # Otherwise JAX takes most of the GPU's memory from the other sides.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.jax = importlib.import_module("jax")
        self.xp = self.jax.numpy
        if self.jax.default_backend() != "gpu":
            raise ImportError("it finds no GPU")
        self.cpu, self.gpu = self.jax.devices("cpu")[0], self.jax.devices("gpu")[0]

    def array(self, values: Floats, dtype: str = "float32") -> Any:
        return self.xp.asarray(values).astype(dtype).block_until_ready()

    def wait(self, result: Any) -> None:
        result.block_until_ready()

    def to_numpy(self, result: Any) -> Floats:
        return np.asarray(result, np.float32)

    def hop(self, x: Any) -> Any:
        return self.jax.device_put(self.jax.device_put(x + 1, self.cpu) * 0.5, self.gpu)


class CompiledJax(Jax):
    def prepare(self, function: Function) -> Function:
        compiled: Function = self.jax.jit(function)
        return compiled


class CuPy(Side):
    def __init__(self) -> None:
        self.xp = importlib.import_module("cupy")
        if not self.xp.cuda.is_available():
            raise ImportError("it finds no GPU")

    def array(self, values: Floats, dtype: str = "float32") -> Any:
        x = self.xp.asarray(values, dtype)
        self.wait(x)
        return x

    def wait(self, result: Any) -> None:
        result.device.synchronize()

    def to_numpy(self, result: Any) -> Floats:
        return np.asarray(result.get())

    def hop(self, x: Any) -> Any:
        return self.xp.asarray((x + 1).get() * 0.5)


class NumPy(Side):
    xp = np

    def array(self, values: Floats, dtype: str = "float32") -> Floats:
        return values.astype(dtype)

    def wait(self, result: Floats) -> None:
        """NumPy computes before it returns."""

    def to_numpy(self, result: Floats) -> Floats:
        return result


OURS = "mlx_like"
PEERS: dict[str, type[Side]] = {
    "torch": Torch,
    "torch.compile": CompiledTorch,
    "jax": Jax,
    "jax.jit": CompiledJax,
    "cupy": CuPy,
    "numpy": NumPy,
}


@functools.cache
def side_named(name: str) -> Side:
    """Raises ImportError if the peer is not installed or cannot use the GPU."""
    return Ours() if name == OURS else PEERS[name]()
