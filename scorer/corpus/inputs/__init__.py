"""Finds the files that a user names, on disk, in archives or at URLs."""
