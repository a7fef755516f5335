"""Running the recursion on a few nodes, and interpolating between them with a check."""
