"""What a run keeps on disk: raw predictions, and corrections apart from them."""
