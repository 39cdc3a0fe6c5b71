"""Showing a project's finished runs in MLflow and in TensorBoard."""
