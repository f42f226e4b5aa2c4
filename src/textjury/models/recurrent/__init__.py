"""Recurrent classifiers."""
