"""The DAG of dvc.yaml as a Prefect flow, with one task for each stale stage."""

from reprotrain.scheduling.flows import main, reproduce  # noqa: F401

if __name__ == "__main__":
    main()
