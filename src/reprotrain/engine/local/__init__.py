"""Executors on this process's own CPU or GPUs, and the variables and update that they share."""
