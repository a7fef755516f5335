"""Measurements behind the figures in docs/. Run `python -m bench`."""
