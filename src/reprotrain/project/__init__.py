"""The DVC project: its parameters, its graph and its stage processes."""
