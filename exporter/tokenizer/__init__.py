"""Builds a bundle's tokenizer from a checkpoint, and turns text into token ids and back."""
