"""Calibrates a model and quantizes its weights to int8."""
