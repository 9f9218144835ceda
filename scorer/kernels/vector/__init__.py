"""The vector type, and all else that kernels are written with. Only the compiler's process imports it."""
