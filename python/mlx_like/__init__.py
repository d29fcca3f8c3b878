"""A lazy array framework with MLX's API, for CPUs and NVIDIA GPUs: `import mlx_like.core as mx`."""
