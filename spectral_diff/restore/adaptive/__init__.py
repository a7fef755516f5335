"""Deblurring under a prior whose contrast and direction vary over the image."""
