"""Gaussians, priors, PSFs and problems. Knows nothing of diffusion."""
