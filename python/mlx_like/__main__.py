"""Prints the version, what `import mlx` gives, and the devices and libraries that were found."""

import mlx_like.core as mx
from mlx_like.compat import _status


def main() -> None:
    print(f"mlx_like {mx.__version__}")
    print(_status())
    for kind in (mx.cpu, mx.gpu):
        for index in range(mx.device_count(kind)):
            print(f"\n{kind.name} {index}")
            for name, value in mx.device_info(mx.Device(kind, index)).items():
                print(f"  {name}: {value}")
    if not mx.is_available(mx.gpu):
        print(f"\nno GPU: {mx._gpu_unavailable_reason()}")
    print("\nlibraries")
    for name, state in mx._libraries().items():
        print(f"  {name}: {state}")


if __name__ == "__main__":
    main()
