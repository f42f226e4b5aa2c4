"""Scores, intervals, calibration and thresholds. Arrays in, numbers out."""
