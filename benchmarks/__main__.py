"""Times mlx_like beside the installed peers, and checks every result.

The exit status is 1 if a workload threw or gave a wrong result. A missed target is only reported.
"""

import argparse
import sys
from collections.abc import Callable

import mlx_like.core as mx

from benchmarks import bandwidth, decoding, interop, kernels, layers, llama, streams, training
from benchmarks.harness import Report
from benchmarks.sides import PEERS

Workload = Callable[[Report], None]
ON_THE_GPU: dict[str, Workload] = {
    "async": streams.async_eval,
    "hop": streams.hop,
    "small-ops": kernels.small_ops,
    "gelu": kernels.gelu_on_gpu,
    "matmul": kernels.matmul_on_gpu,
    "edges": streams.edges,
    "pipeline": streams.pipeline,
    "idle": streams.idle,
    "million-hops": streams.million_hops,
    "partitions": interop.partitions,
    "round-trip": interop.round_trip,
    "token": decoding.token,
    "one-kernel": bandwidth.one_kernel,
    "reductions": bandwidth.reductions,
    "attention": layers.attention,
    "convolution": layers.convolution,
    "decode": llama.decode,
    "decode-batch": llama.decode_batch,
    "prefill": llama.prefill,
    "first-token": llama.first_token,
    "train": training.gpt,
    "first-step": training.first_step,
    "vit": training.vit,
    "lstm": training.lstm,
    "lora": training.lora,
}
ON_THE_CPU: dict[str, Workload] = {
    "cpu-gelu": kernels.gelu_on_cpu,
    "cpu-matmul": kernels.matmul_on_cpu,
}
LIBRARIES = ("mlx_like.core", "torch", "jax", "cupy", "numpy", "mlx_lm")
WORKLOADS = ON_THE_GPU | ON_THE_CPU


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument(
        "--peers", default=",".join(PEERS), help="some of %(default)s (the default), or none"
    )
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
            report.skip(name, "there is no GPU")
            continue
        with report.attempt(name), mx.stream(mx.gpu if name in ON_THE_GPU else mx.cpu):
            WORKLOADS[name](report)
    installed = {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    print("\nVersions:", ", ".join(f"{name} {version}" for name, version in installed.items()))
    report.summarise()
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
