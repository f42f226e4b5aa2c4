"""The protocol: split, train the line-up, select on validation rows, and score."""
