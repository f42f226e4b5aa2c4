"""Questions put to a saved run."""
