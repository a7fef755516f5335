"""Solving for the pixels that were not observed: borders and holes."""
