"""Builds the manual's site: `./dev docs`."""
