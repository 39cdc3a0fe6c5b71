"""From stored samples to a model's input: decoding, augmentation and standardisation."""
