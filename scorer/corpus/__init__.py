"""Reads a corpus as Arrow batches of documents.

inputs/ finds the files, io/ decompresses and decodes their bytes, formats/ splits those into records, and
reader.py turns the records into documents. Imports run one way: from here to inputs/, formats/ and io/.
"""
