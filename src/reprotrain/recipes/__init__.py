"""What defines a training: the option schema, recipe files, batch arithmetic and plans."""
