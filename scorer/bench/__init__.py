"""`fastppl bench`: times each precision and thread count, and estimates the hours for an input."""
