"""Doing the runs of one or more experiments side by side, each on its own part of the machine."""
