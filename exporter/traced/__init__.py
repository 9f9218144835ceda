"""Models of no native family: an exporter traces them, or has done so, and our head goes on their graph."""
