"""What every other package builds on: files, documents, randomness and start-up."""
