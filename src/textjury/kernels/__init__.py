"""Compiled code, its threads and its cache."""
