"""Recognizers that ship with mfpipe, and their training."""
