"""Datasets, from a user's files to the batches that a model sees.

`prepare` reads a source (`sources`) into a store (`store`) once. A task then takes samples from the
store in a seeded order (`sampling`) and transforms them (`augment`).
"""
