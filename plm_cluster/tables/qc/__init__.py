"""The tables of `qc`, and what its log says."""
