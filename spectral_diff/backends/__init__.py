"""Back ends: each turns a sampler and a batch of blocks into a linear law."""
