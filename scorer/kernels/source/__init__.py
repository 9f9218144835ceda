"""The kernels, in the Python that Numba compiles.

Only the compiler's process imports this package. See `library.py`, which starts it.
"""
