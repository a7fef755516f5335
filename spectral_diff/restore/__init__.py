"""Deblurring real images."""
