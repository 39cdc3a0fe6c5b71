"""Running benchmarks.yml files in Graphcore's format."""
