"""The back end of guided samplers on blocks, where each step is a small matrix."""
