"""What `status`, `report`, `compare` and `select` do with run folders.

They load no model, and no run into memory.
"""
