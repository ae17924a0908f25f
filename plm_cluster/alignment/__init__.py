"""Maximal exact matches between sequences, and the places of markers from their flanks. No analysis imports this."""
