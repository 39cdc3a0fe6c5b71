"""Benchmarks against Keras and PyTorch. `make bench` runs them."""
