"""Testing any sampler from its samples alone."""
