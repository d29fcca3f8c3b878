"""Prints the version, what `import mlx` gives, and the devices and libraries that were found."""

import argparse
import platform
import sys

import mlx_like.core as mx
from mlx_like import _adapters
from mlx_like._check import check
from mlx_like.compat import _status


def describe() -> None:
    print(f"mlx_like {mx.__version__}")
    print(_status())
    for kind in (mx.cpu, mx.gpu):
        for index in range(mx.device_count(kind)):
            print(f"\n{kind.name} {index}")
            for name, value in mx.device_info(mx.Device(kind, index)).items():
                print(f"  {name}: {value}")
    if not mx.is_available(mx.gpu):
        print(f"\nno GPU: {mx._gpu_unavailable_reason()}")
    print("\nadapters", *_adapters.describe(), sep="\n  ")
    print("\nlibraries")
    for name, state in mx._libraries().items():
        print(f"  {name}: {state}")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m mlx_like", description=__doc__)
    parser.add_argument(
        "--check",
        action="store_true",
        help="also test GPU 0 beside the CPU; exit with 1 on a mismatch, or with 2 without a GPU",
    )
    is_checking = parser.parse_args(arguments).check
    describe()
    if not is_checking:
        return 0
    print(f"\nPython {platform.python_version()} on {platform.platform()}\n")
    if not mx.is_available(mx.gpu):
        print("There is no GPU to check.")
        return 2
    return 0 if check() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
