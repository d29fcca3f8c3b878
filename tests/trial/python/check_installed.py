"""Checks what pip installed, and prints how long an import takes."""

import importlib.metadata
import statistics
import subprocess
import sys

import mlx_like.core as mx

SHIPPED = {
    "mlx_like.pth",
    "_mlx_like_switch.py",
    "mlx_like/py.typed",
    "mlx_like/core/__init__.pyi",
    "mlx_like/nn/__init__.py",
    "mlx_like/libmlx_like.so",
    "mlx_like/libmlx_like_cuda.so",
    f"mlx_like-{mx.__version__}.dist-info/licenses/LICENSE",
    f"mlx_like-{mx.__version__}.dist-info/licenses/NOTICE",
}
TIMED_IMPORT = """
import time
start = time.perf_counter()
import mlx_like.core
print(time.perf_counter() - start)
"""

package = importlib.metadata.distribution("mlx_like")
missing = SHIPPED - {str(file) for file in package.files}
assert not missing, missing
assert mx.__file__.startswith(sys.prefix), mx.__file__
assert b"cudnnBackendExecute" in package.locate_file("mlx_like/libmlx_like_cuda.so").read_bytes()
# The plugin must open even here, if only to say that it finds no GPU.
assert mx.is_available(mx.gpu) or mx._gpu_unavailable_reason().startswith("[cuda]")

times = [float(subprocess.check_output([sys.executable, "-c", TIMED_IMPORT])) for _ in range(5)]
print(f"import mlx_like.core takes {statistics.median(times) * 1e3:.0f} ms")
