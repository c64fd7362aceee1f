"""Linking boxes into tracks."""
