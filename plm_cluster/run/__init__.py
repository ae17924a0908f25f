"""What every run has in common: the driver, its folder, its checkpoints and parts, and its record."""
