"""Statistics in float64. Those that a GPU can do are written on the operations of `algebra.py`."""
