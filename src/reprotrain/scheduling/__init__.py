"""Prefect: the flows' tasks and artifacts, and the server and workers that run them."""
