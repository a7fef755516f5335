"""Transforms, threads and kernels. Knows nothing of images or of particular samplers."""
