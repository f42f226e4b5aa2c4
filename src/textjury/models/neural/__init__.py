"""Classifiers that need torch: feed-forward, convolutional and transformer."""

from textjury.extras import require

require("torch", "torch")
