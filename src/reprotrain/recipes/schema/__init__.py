"""The option schema, by subject. One field makes a flag, its help and its row in the manual."""
