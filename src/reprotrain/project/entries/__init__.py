"""Changing params.yaml: adding entries and removing them."""
