"""Writes the graphs of the families that fastppl exports without PyTorch."""
