"""One layer of a torch program written in mlx_like: on torch's stream, and in its CUDA graph.

Nothing is copied, and nothing waits for the GPU until the results are compared.
"""

import importlib
import sys
from typing import Any

import mlx_like.core as mx


def gated_norm(hidden: Any, gate: Any) -> mx.array:
    """Takes torch's tensors. The ops become one kernel."""
    x, g = mx.from_dlpack(hidden), mx.from_dlpack(gate)
    x = x * g * mx.sigmoid(g)
    return x * mx.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)


def main() -> None:
    if not mx.cuda.is_available():
        print("There is no GPU, so there is nothing to show. `python -m mlx_like` says why.")
        return
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        print("This example needs torch: pip install torch")
        return
    if not torch.cuda.is_available():
        print("This torch cannot use the GPU, so there is nothing to show.")
        return

    x = torch.randn(64, 512, device="cuda")
    weight = torch.randn(512, 2048, device="cuda") / 512**0.5

    def model() -> Any:
        hidden, gate = (x @ weight).chunk(2, dim=-1)
        with mx.cuda.use_torch_stream():
            return torch.from_dlpack(gated_norm(hidden, gate)) + 1

    def check(name: str, result: Any) -> None:
        hidden, gate = (x @ weight).chunk(2, dim=-1)
        gated = hidden * torch.nn.functional.silu(gate)
        expected = torch.nn.functional.rms_norm(gated, (1024,), eps=1e-6) + 1
        error = (result - expected).abs().max().item()
        if not error < 1e-3:
            sys.exit(f"{name}: the result is wrong, by {error:.1e}.")
        print(f"{name}: the result matches torch's, to {error:.1e}.")

    check("On torch's stream", model())

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model()
    x.normal_()
    graph.replay()
    check("Replayed on new inputs", result)


if __name__ == "__main__":
    main()
