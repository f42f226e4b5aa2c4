"""Questions to ask of a finished trial. Nothing here changes a model."""
