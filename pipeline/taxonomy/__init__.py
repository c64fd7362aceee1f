"""Lineages, distances between taxa, and name look-up."""
