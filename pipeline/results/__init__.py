"""Everything derived from a run store without running a model."""
