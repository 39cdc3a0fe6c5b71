"""A user's own model: calling their function, and turning a Keras model into pieces."""
