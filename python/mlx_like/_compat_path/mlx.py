"""What `import mlx` finds in a spawned child, which inherits `sys.path` but no import hook."""

import sys

from mlx_like.compat import install

del sys.modules["mlx"]
install()
