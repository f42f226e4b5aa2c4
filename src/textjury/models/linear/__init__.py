"""Linear models on sparse features, and their solvers."""
