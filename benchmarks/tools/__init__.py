"""A module for each tool. Each runs in its own virtual environment, so imports stay inside it.

A module has:
- `prepare(model, variant, folder)`: any conversion, done once and not timed;
- `candidates(threads)`: the settings to try;
- `load(model, variant, folder, window, threads, **setting)`: a function from texts to (nll, tokens).
"""
