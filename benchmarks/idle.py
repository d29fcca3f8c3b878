"""Prints the share of a core that this process uses while it does nothing.

It imports no NumPy, whose BLAS has threads of its own.
"""

import time

import mlx_like.core as mx

SETTLING, SECONDS = 0.5, 3


def main() -> None:
    device = mx.default_device()
    streams = [mx.new_stream(kind) for kind in (device, mx.cpu) * 3]
    x = mx.full((256, 256), 1 / 256)
    for stream in streams * 3:
        x = mx.matmul(x, mx.abs(x, stream=stream), stream=stream)
    mx.eval(x)

    # One stream waits for an event, and two more for that stream.
    gate = mx.Event()
    gate.wait(1, streams[0])
    for stream in streams[:3]:
        x = mx.add(x, 1, stream=stream)
    mx.async_eval(x)

    time.sleep(SETTLING)
    start, used = time.perf_counter(), time.process_time()
    time.sleep(SECONDS)
    share = (time.process_time() - used) / (time.perf_counter() - start)

    was_held = not x.is_ready()
    gate.signal(1)
    if not (was_held and mx.allclose(x, 3 + 1 / 256)):
        raise SystemExit(f"The held work ran early, or gave a wrong result: {x}")
    print(share)


if __name__ == "__main__":
    main()
