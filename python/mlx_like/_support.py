"""The few parts of `mlx_like.core` that are simpler in Python than in C++."""

import copy
import os
import sys
from collections.abc import Callable

# The core imports this module, and `typing` is slow to load.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Callback = Callable[[BaseException | None], None]
# The flags of a generator's, a coroutine's and an asynchronous generator's code, as in `inspect`.
_RESUMABLE = 0x20 | 0x80 | 0x200


def package_folders() -> list[bytes]:
    """Where packages are imported from, whatever the working folder."""
    return [os.fsencode(path) for path in sys.path if isinstance(path, str) and os.path.isabs(path)]


def copy_exception(error: BaseException) -> BaseException:
    """An exception of the same class and contents, whose traceback and notes grow on their own."""
    try:
        twin = copy.copy(error)
    except Exception:
        # Its constructor takes something other than `args`.
        try:
            twin = type(error).__new__(type(error))
        except Exception:
            return error
    if type(twin) is not type(error):
        return error
    for name in ("args", "__cause__", "__context__", "__suppress_context__", "__traceback__"):
        # A frozen dataclass refuses a plain assignment.
        object.__setattr__(twin, name, getattr(error, name))
    vars(twin).update(vars(error))
    if hasattr(error, "__notes__"):
        vars(twin)["__notes__"] = list(error.__notes__)
    return twin


def reduce_in_numpy(
    name: str, a: "Any", axis: object, keepdims: bool, dtype: object, out: object, ddof: int
) -> object:
    """NumPy's method of that name. Not all of them take a `dtype`, or `ddof`."""
    options: dict[str, object] = {"ddof": ddof} if ddof else {}
    if dtype is not None:
        options["dtype"] = dtype
    return getattr(a.__array__(), name)(axis=axis, out=out, keepdims=keepdims, **options)


def tuple_like(like: tuple[object, ...], items: list[object]) -> tuple[object, ...]:
    """An instance of the same subclass of tuple, whatever its constructor takes."""
    try:
        twin = tuple.__new__(type(like), items)
    except TypeError:
        # A class that is written in C.
        return type(like)(items)
    if hasattr(like, "__dict__"):
        vars(twin).update(vars(like))
    return twin


def release_frames(error: BaseException) -> None:
    """Drops the variables of the finished frames of an exception, and of those that led to it."""
    seen: set[int] = set()
    left: list[BaseException | None] = [error]
    while left:
        cause = left.pop()
        if cause is None or id(cause) in seen:
            continue
        seen.add(id(cause))
        entry = cause.__traceback__
        while entry is not None:
            # A generator's frame may only be suspended, and clearing that would end it.
            if not entry.tb_frame.f_code.co_flags & _RESUMABLE:
                try:  # noqa: SIM105, since contextlib is slow to load
                    entry.tb_frame.clear()
                except RuntimeError:
                    pass  # It is still running.
            entry = entry.tb_next
        left += [cause.__cause__, cause.__context__]
        if isinstance(cause, BaseExceptionGroup):
            left += cause.exceptions


async def ready(when_ready: Callable[[Callback], None]) -> None:
    """Starts the work, whose end another thread announces."""
    import asyncio  # It takes longer to import than all the rest.

    loop = asyncio.get_running_loop()
    # A failure travels as a result: a future refuses some exceptions, and logs unread ones.
    outcome: asyncio.Future[BaseException | None] = loop.create_future()

    def settle(failure: BaseException | None) -> None:
        if not outcome.cancelled():
            outcome.set_result(failure)

    def announce(failure: BaseException | None) -> None:
        try:
            loop.call_soon_threadsafe(settle, failure)
        except RuntimeError:
            if not loop.is_closed():
                raise

    when_ready(announce)
    if (failure := await outcome) is not None:
        raise failure
