"""Which samples make up each batch, as a function of the seed and the position in the stream."""
