"""Short requests beside a long job, on plain streams and then on two partitions of the GPU.

On a plain stream a request queues behind whichever product fills the GPU. In a partition it has
multiprocessors of its own.
"""

import statistics
import sys
import time

import mlx_like.core as mx

SIZE, PRODUCTS = 8192, 100


def serve(job_stream: mx.Stream, request_stream: mx.Stream) -> str:
    # This matrix is its own square.
    matrix, scores = mx.full((SIZE, SIZE), 1 / SIZE, mx.bfloat16), mx.ones((16, 4096))
    mx.eval(matrix, scores)

    start, job = time.perf_counter(), matrix
    for _ in range(PRODUCTS):
        job = mx.matmul(job, matrix, stream=job_stream)
        mx.async_eval(job)
    waits: list[float] = []
    while not waits or not job.is_ready():
        asked = time.perf_counter()
        answer = mx.softmax(scores, axis=1, stream=request_stream)
        mx.eval(answer)
        waits.append(time.perf_counter() - asked)
    total = time.perf_counter() - start

    if not (mx.all(job == matrix) and mx.all(answer == 1 / 4096)):
        sys.exit("A result is wrong.")
    return (
        f"the job took {total * 1e3:.0f} ms, beside {len(waits)} requests "
        f"of typically {statistics.median(waits) * 1e6:.0f} us"
    )


def main() -> None:
    if not mx.cuda.is_available():
        print("There is no GPU, so there is nothing to split. `python -m mlx_like` says why.")
        return
    (small, large), sizes = mx.cuda.split_device(0, num_groups=1, min_count=16)
    for name, streams in {
        "Plain streams": (mx.new_stream(mx.gpu), mx.new_stream(mx.gpu)),
        f"{sizes[1].sm_count} and {sizes[0].sm_count} SMs": (large, small),
    }.items():
        serve(*streams)  # The first run compiles.
        print(f"{name}: {serve(*streams)}.")
    print("Every result is right.")


if __name__ == "__main__":
    main()
