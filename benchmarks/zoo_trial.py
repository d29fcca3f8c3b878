"""Times some parts of zoo.py for one side and one model, and prints their figures as JSON."""

import argparse
import importlib
import json
import sys

from benchmarks.models.published import MODELS
from mlx_like import compat


def become(side: str) -> None:
    """Makes `import mlx` give the side. Raises ImportError if it cannot run mlx-lm on a GPU."""
    if side == "mlx_like":
        compat.install()
    core = importlib.import_module("mlx.core")
    if side == "mlx" and core is sys.modules.get("mlx_like.core"):
        raise ImportError("compat stands in for it")
    if core.default_device().type != core.gpu:
        raise ImportError("it finds no GPU")
    importlib.import_module("mlx_lm")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.zoo_trial", description=__doc__)
    parser.add_argument("side", choices=("mlx_like", "mlx"))
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("parts", nargs="+", help="lora changes the model, so its parts come last")
    arguments = parser.parse_args()
    try:
        become(arguments.side)
    except ImportError as error:
        print(json.dumps({"absent": str(error)}))
        return
    parts = importlib.import_module("benchmarks.zoo_parts")
    if unknown := [name for name in arguments.parts if name not in parts.PARTS]:
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(parts.PARTS)}")
    print(json.dumps(parts.measure(MODELS[arguments.model], arguments.parts)))


if __name__ == "__main__":
    main()
