"""What `fastppl select` does: it chooses records by their scores, and copies them."""
