"""Turns texts into scores: it tokenizes them, cuts windows, batches those, and runs the model."""
