"""Classifiers on pretrained encoders."""
