"""The kernels, in the Python that Numba compiles. Only the compiler's process imports them."""
