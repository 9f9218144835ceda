"""The kernels, in the Python that Numba compiles. Only the compiler's process imports them.

Activations are [panels, channels] of vectors. A panel is LANES tokens, and each token has one lane of a
vector, so sums run down the channels. A kernel runs on all of a node's workers at once. Its first
parameter is their queue of tasks, and the annotations of the others say how to pass their arguments.
"""
