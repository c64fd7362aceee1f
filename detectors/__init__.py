"""Detectors that ship with mfpipe, and their training."""
