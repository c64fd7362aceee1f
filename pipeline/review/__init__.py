"""Checking a run's tracks in a local web page, or from a table of corrections."""
