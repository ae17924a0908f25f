"""The store: one HDF5 file of packed genotypes, samples and map. `docs/store.md` describes it."""

from .reader import Store, has_signature, is_store
from .writer import write_store

__all__ = ["Store", "has_signature", "is_store", "write_store"]
