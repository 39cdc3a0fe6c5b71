"""The trees of files that a command runs among: its source and data, and their copies."""
