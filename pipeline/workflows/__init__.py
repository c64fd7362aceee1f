"""One typed function for each command, for scripts and notebooks."""
