"""Tasks: how each kind of data becomes batches, a loss and validation metrics."""
