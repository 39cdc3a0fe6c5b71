"""From a batch to a loss and metrics."""
