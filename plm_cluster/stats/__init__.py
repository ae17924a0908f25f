"""Statistics in plain NumPy and SciPy."""
