"""The run folder: records, CSVs, checkpoints and snapshots."""
