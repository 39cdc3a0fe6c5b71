"""Training a project's runs on other machines: all of it that needs neither Dask nor Prefect."""
