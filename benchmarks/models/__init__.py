"""The models that the benchmark runs, written as a user would, with no decorator."""
