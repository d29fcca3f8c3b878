"""Schedules: functions from the step, counted from 0, to a learning rate."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx_like.core as mx

Schedule = Callable[[Any], Any]


def _check_positive(op: str, name: str, steps: int) -> None:
    if steps < 1:
        raise ValueError(f"[{op}] `{name}` is {steps}, but must be at least 1.")


def exponential_decay(init: float, decay_rate: float) -> Schedule:
    """init * decay_rate**step."""
    return lambda step: init * decay_rate**step


def step_decay(init: float, decay_rate: float, step_size: int) -> Schedule:
    """`init`, multiplied by `decay_rate` after every `step_size` steps."""
    _check_positive("step_decay", "step_size", step_size)
    return lambda step: init * decay_rate ** (step // step_size)


def cosine_decay(init: float, decay_steps: int, end: float = 0.0) -> Schedule:
    """Half a cosine wave from `init` to `end`, where it stays after `decay_steps`."""
    _check_positive("cosine_decay", "decay_steps", decay_steps)

    def schedule(step: Any) -> mx.array:
        angle = (math.pi / decay_steps) * mx.minimum(step, decay_steps)
        return end + 0.5 * (1.0 + mx.cos(angle)) * (init - end)

    return schedule


def linear_schedule(init: float, end: float, steps: int) -> Schedule:
    """A line from `init` to `end`, where it stays after `steps`."""
    _check_positive("linear_schedule", "steps", steps)
    return lambda step: mx.minimum(step, steps) * ((end - init) / steps) + init


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """One schedule after another. Each takes over at its boundary, counting from 0 again."""
    if len(schedules) != len(boundaries) + 1:
        raise ValueError(
            f"[join_schedules] There must be one more schedule than boundaries, not "
            f"{len(schedules)} and {len(boundaries)}."
        )

    def schedule(step: Any) -> Any:
        value = schedules[0](step)
        for boundary, following in zip(boundaries, schedules[1:], strict=True):
            value = mx.where(step < boundary, value, following(step - boundary))
        return value

    return schedule
