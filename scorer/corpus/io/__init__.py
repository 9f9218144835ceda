"""Turns a file's stored bytes into a stream of text. Nothing here knows a format."""
