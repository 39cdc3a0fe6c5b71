"""A Git and DVC project of experiments: its files, its stages and its store of runs."""
