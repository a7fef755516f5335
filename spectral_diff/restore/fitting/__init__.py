"""Fitting a smooth spectrum and a noise level to a blurred image."""
