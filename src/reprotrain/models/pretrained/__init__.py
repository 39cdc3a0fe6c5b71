"""Readers of published models, which give their weights under our names and in our layout."""
