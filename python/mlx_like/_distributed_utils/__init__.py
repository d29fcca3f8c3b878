"""Where MLX's `mlx.launch` command, and programs such as `mlx_lm.share`, look for a launcher."""
