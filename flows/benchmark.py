"""`reprotrain benchmark` as a Prefect flow, which also renews the report's history plots."""

from reprotrain.scheduling.flows import benchmark  # noqa: F401
