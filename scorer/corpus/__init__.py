"""Reads a corpus as Arrow batches of documents.

inputs/ finds the files, io/ decompresses and decodes their bytes, formats/ splits those into records, and
reader.py turns the records into documents. copying/ writes some of a file's records to new files. Imports
run one way: from copying/ to here, and on to inputs/, formats/ and io/.
"""
