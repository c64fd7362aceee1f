"""Training presets and the starter models."""
