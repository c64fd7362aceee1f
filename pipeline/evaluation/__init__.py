"""Scoring boxes, labels, names and counts against annotations."""
