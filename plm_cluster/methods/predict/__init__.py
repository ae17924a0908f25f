"""Genomic prediction: GBLUP, its marker effects, and its cross-validation."""
