"""Prepared data on disk: the same few files, whatever format the source had."""
