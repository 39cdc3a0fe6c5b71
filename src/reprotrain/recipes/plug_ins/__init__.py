"""Plug-ins: calling a function that a recipe names, and hashing those that are the user's."""
