"""Sources that pack many images into each file: arrays, records and shards."""
