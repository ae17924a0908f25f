"""The tables and the log text of `epistasis`."""
