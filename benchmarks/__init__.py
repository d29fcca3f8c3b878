"""Times mlx_like beside the installed peers, and checks every result: `python -m benchmarks`."""
