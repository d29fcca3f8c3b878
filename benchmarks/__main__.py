"""Times mlx_like beside the installed peers, and checks every result.

The exit status is 1 if a workload threw or gave a wrong result.
"""

import argparse
import gc
import importlib
import sys
from collections.abc import Callable
from pathlib import Path

import mlx_like.core as mx

from benchmarks import (
    bandwidth,
    compiled,
    cpu_decoding,
    cpu_optimizer,
    decoding,
    interop,
    kernels,
    layers,
    llama,
    misses,
    offload,
    products,
    recurrences,
    selection,
    speech,
    streams,
    training,
    zoo,
)
from benchmarks.harness import Report
from benchmarks.sides import PEERS as SIDES

Workload = Callable[[Report], None]
ON_THE_GPU: dict[str, Workload] = {
    "async": streams.async_eval,
    "hop": streams.hop,
    "small-ops": kernels.small_ops,
    "gelu": kernels.gelu_on_gpu,
    "matmul": kernels.matmul_on_gpu,
    "vocabulary": products.vocabulary,
    "float32": products.float32,
    "fp8": products.beside_fp8,
    "low-bit": products.low_bit,
    "experts": products.experts,
    "edges": streams.edges,
    "pipeline": streams.pipeline,
    "idle": streams.idle,
    "million-hops": streams.million_hops,
    "partitions": interop.partitions,
    "round-trip": interop.round_trip,
    "token": decoding.token,
    "compiled": compiled.step,
    "misses": misses.misses,
    "beside-a-miss": misses.beside_a_miss,
    "one-kernel": bandwidth.one_kernel,
    "odd-rows": bandwidth.odd_rows,
    "reductions": bandwidth.reductions,
    "top-k": selection.top_k,
    "scatter": selection.scatter_add,
    "attention": layers.attention,
    "attention-shapes": layers.attention_shapes,
    "convolution": layers.convolution,
    "gated-delta": recurrences.gated_delta,
    "decode": llama.decode,
    "decode-batch": llama.decode_batch,
    "prefill": llama.prefill,
    "first-token": llama.first_token,
    **zoo.WORKLOADS,
    "speech": speech.sentences,
    "first-sentence": speech.first_sentence,
    "train": training.gpt,
    "first-step": training.first_step,
    "vit": training.vit,
    "lstm": training.lstm,
    "lora": training.lora,
    "cpu-optimizer": cpu_optimizer.step,
    "offload": offload.decode,
}
ON_THE_CPU: dict[str, Workload] = {
    "cpu-gelu": kernels.gelu_on_cpu,
    "cpu-matmul": kernels.matmul_on_cpu,
    "cpu-token": cpu_decoding.token,
}
PEERS = (*SIDES, "mlx")
LIBRARIES = ("mlx_like.core", "transformers", "torch", "jax", "cupy", "numpy", "mlx_lm")
WORKLOADS = ON_THE_GPU | ON_THE_CPU


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument(
        "--peers", default=",".join(PEERS), help="some of %(default)s (the default), or none"
    )
    parser.add_argument("--chart", type=Path, help="draws the headline results into this picture")
    arguments = parser.parse_args()
    peers = [] if arguments.peers == "none" else arguments.peers.split(",")
    for given, known in ((arguments.names, WORKLOADS), (peers, PEERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"{', '.join(unknown)}: choose from {', '.join(known)}")

    has_gpu = mx.is_available(mx.gpu)
    print("CPU:", mx.device_info(mx.cpu))
    print("GPU:", mx.device_info(mx.gpu) if has_gpu else "none")
    report = Report(peers)
    for name in arguments.names or WORKLOADS:
        if name in ON_THE_GPU and not has_gpu:
            print(f"{name} is skipped: there is no GPU")
            continue
        with report.attempt(name), mx.stream(mx.gpu if name in ON_THE_GPU else mx.cpu):
            WORKLOADS[name](report)
        # The peers need the memory too.
        gc.collect()
        mx.clear_cache()
    installed = {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    print("\nVersions:", ", ".join(f"{name} {version}" for name, version in installed.items()))
    report.summarise()
    if arguments.chart:
        device = mx.device_info()["device_name"]
        importlib.import_module("benchmarks.chart").draw(report.outcomes, device, arguments.chart)
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
