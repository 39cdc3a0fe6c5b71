"""Readers of the formats that data comes in. `registry` chooses among them."""
