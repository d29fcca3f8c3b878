"""Makes `import mlx` give mlx_like, in an environment where `mlx_like.compat --enable` has run.

Every interpreter runs this through mlx_like.pth. So it lies outside the package, and loads nothing
more until a program asks for `mlx`.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

# Outside the package's folder, which pip would otherwise leave behind as an empty package.
MARKER = os.path.join(os.path.dirname(__file__), "mlx_like.enabled")

has_started = False


class _FirstImport:
    """Hands over to `mlx_like.compat` on the first import of `mlx`."""

    def find_spec(self, fullname: str, path: object, target: object = None) -> "ModuleSpec | None":
        if fullname != "mlx":
            return None
        from importlib.util import spec_from_loader

        return spec_from_loader(fullname, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        from mlx_like.compat import install

        del sys.modules[module.__name__]
        install()

    def find_distributions(
        self, context: "DistributionFinder.Context | None" = None
    ) -> "list[Distribution]":
        # Only by name: pip lists them all, and must see what is really installed.
        if context is None or (context.name or "").lower() != "mlx":
            return []
        from mlx_like.compat import _Distribution

        return [_Distribution()]


def start() -> None:
    """Python may read a .pth file more than once."""
    global has_started  # noqa: PLW0603
    if not has_started and os.path.exists(MARKER):
        sys.meta_path.insert(0, _FirstImport())
    has_started = True
