"""Where scores are kept: a run folder, or one file."""
