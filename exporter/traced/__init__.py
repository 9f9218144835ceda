"""Models of no native family: optimum traces them, or has done so, and our head goes on their graph."""
