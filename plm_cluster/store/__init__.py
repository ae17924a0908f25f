"""The store: one HDF5 file of packed genotypes, samples and map. `layout.py` defines it."""

from .reader import Store, is_ours, is_store
from .writer import write_store

__all__ = ["Store", "is_ours", "is_store", "write_store"]
