"""The CPU back end: numba kernels on a pool of threads."""
