"""MLX's CPU compiler needs a newer g++ than we do, and changes no result."""

import os

os.environ["MLX_DISABLE_COMPILE"] = "1"
