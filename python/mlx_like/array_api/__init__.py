"""The Python array API standard, 2024.12, which `array.__array_namespace__()` returns.

It extends `mlx_like.core`: every other name of that module is here too, and a call that does not
fit the standard's signature goes to the function of the same name there.
"""

from typing import Any

import mlx_like.core as mx

from . import fft as fft
from . import linalg as linalg
from ._creation import *  # noqa: F403
from ._dtypes import *  # noqa: F403
from ._elementwise import *  # noqa: F403
from ._info import __array_namespace_info__ as __array_namespace_info__
from ._manipulation import *  # noqa: F403
from ._products import *  # noqa: F403
from ._searching import *  # noqa: F403
from ._statistics import *  # noqa: F403

__array_api_version__ = "2024.12"

bool = mx.bool_
e = mx.e
inf = mx.inf
nan = mx.nan
newaxis = None
pi = mx.pi


def __getattr__(name: str) -> Any:
    return getattr(mx, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *dir(mx)})
