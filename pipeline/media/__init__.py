"""Finding and decoding videos and stills."""
