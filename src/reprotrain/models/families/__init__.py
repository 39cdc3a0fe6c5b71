"""The built-in model families. Each module defines a `FAMILY`, or is a part of one that does."""
