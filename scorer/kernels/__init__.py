"""The fused int8 operators: kernels that Numba compiles, and the onnxruntime session that runs them.

- `source/` holds the kernels, and `vector/` the vector type that they are written with.
- `operators.py` lists the operators, and prepares their kernels' arguments with the help of `packing.py`.
- `library.py` caches and loads the machine code that `compiler.py` makes for one of `targets.py`.
- `bridge/` makes onnxruntime call that code.

To add an operator:
1. Write its kernel in `source/`. `source/normalize.py` is the shortest example.
2. In `operators.py`, write the function that gives the kernel's arguments, and list both in `OPERATORS`.
3. Test it against plain numpy in `tests/kernels/test_operators.py`.
4. Write its node in `exporter/graph/fused.py`. A new kind of step also goes in `layers.py` and `stock.py`.
5. If that changes the graph of a model that could be exported before, raise `FUSED_VERSION` in
   `exporter/bundle.py`, or the cache will go on serving the old graph.
"""
