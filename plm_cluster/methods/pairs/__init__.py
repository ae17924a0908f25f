"""Pairwise epistasis: each test as a small piece on the pair engine, and what is done with its best pairs."""
