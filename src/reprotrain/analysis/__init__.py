"""The public functions that put questions to finished runs: `compare` and `evaluate`."""
