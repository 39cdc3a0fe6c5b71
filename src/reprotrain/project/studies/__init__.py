"""A project's studies: expanding varied options into experiments, and reading their results."""
