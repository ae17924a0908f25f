"""The GPU back end: kernels in `.cu` files, compiled at first use and launched through CuPy."""
