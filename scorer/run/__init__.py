"""A job: it takes inputs through the engine into an output."""
