"""The executor that pipelines shards over devices: its steps, its threads and its tuning."""
