# What `reprotrain schedule` deploys; docs/scheduling.md explains it.
#
# The deployments have no concurrency limit, on purpose. Prefect ends a limited run when the server
# is away for too long. The project's own lock keeps runs apart instead, manual ones included.

pull:
  # Each worker runs the flows in its own copy of the project.
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $REPROTRAIN_PROJECT }}"

deployments:
  - name: nightly
    entrypoint: flows/reproduce.py:reproduce
    work_pool: {name: reprotrain}
    schedules:
      - {slug: nightly, cron: "0 2 * * *", timezone: UTC}
    parameters:
      experiments: []
      force: true
      check: true
      retries: 2

  - name: nightly-benchmarks
    entrypoint: flows/benchmark.py:benchmark
    work_pool: {name: reprotrain}
    schedules:
      - {slug: nightly, cron: "0 0 * * *", timezone: UTC}
    parameters:
      spec: configs/benchmarks.yml
      benchmarks: []
