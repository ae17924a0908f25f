"""Simulated populations and traits."""
