"""Runs the model on a Ray cluster. The driver reads, deals out tasks, does the retries and writes."""
