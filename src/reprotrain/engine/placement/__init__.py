"""Where a model is cut into shards, which device runs each, and in which order. Nothing runs."""
