"""Source readers, the prepared store, sample order and augmentation."""
