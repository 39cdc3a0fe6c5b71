"""The option schema, by subject. One field makes a flag, its help and its line in the reference."""
