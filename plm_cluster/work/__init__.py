"""Parts, checkpoints and merging: one plan of units, and one kind of file for what has been done of them."""
