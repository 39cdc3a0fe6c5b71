# The one definition of the DAG. `dvc repro` runs it, and the Prefect flow reads it from here.
#
# DVC deletes a stage's outputs before it runs the stage. So that bad input loses nothing, the survey
# first links prepared data and finished runs to where DVC leaves them alone, and plans `persist`.
# The survey also stops at any file of yours among the outputs. The report's outputs `persist`, so that
# it can do so too when it runs alone.
vars:
  # The project's own environment, if it has one, so that it need not be activated.
  # Without -P, a stage's script would hide a user's own module of its name, such as train.py.
  - python: env PATH=".venv/bin:$PATH" python -P

stages:
  survey:
    desc: Check the project, and fingerprint the installed code and the data sources.
    cmd: ${python} stages/survey.py
    always_changed: true
    outs:
      - outputs/fingerprints: {cache: false, persist: true}

  prepare:
    foreach: ${datasets}
    do:
      cmd: ${python} stages/prepare.py '${key}'
      deps:
        - stages/prepare.py
        - outputs/fingerprints/code/prepare
        - outputs/fingerprints/datasets/${key}
      outs:
        - outputs/data/${key}
        - outputs/sources/${key}.json

  # `deps` takes no optional key. So `resolve` depends on a folder into which this stage may
  # write, which makes a real edge from the earlier experiment.
  start:
    foreach: ${start_from}
    do:
      cmd: ${python} stages/start.py '${key}'
      deps:
        - stages/start.py
        - outputs/fingerprints/code/start
        - outputs/fingerprints/experiments/${key}
        - outputs/runs/${item}
      params:
        - experiments.${item}
      outs:
        - outputs/starts/${key}/weights.safetensors
        - outputs/starts/${key}/seeds

  resolve:
    foreach: ${experiments}
    do:
      cmd: ${python} stages/resolve.py '${key}'
      deps:
        - stages/resolve.py
        - outputs/fingerprints/code/resolve
        - outputs/fingerprints/experiments/${key}
        - outputs/data/${item.dataset}/manifest.json
        - outputs/starts/${key}
      params:
        - experiments.${key}
      outs:
        - outputs/plans/${key}: {persist: true}
        - outputs/entries/${key}: {persist: true}

  train:
    foreach: ${experiments}
    do:
      cmd: ${python} stages/train.py '${key}' '${item.dataset}'
      deps:
        - stages/train.py
        - outputs/fingerprints/code/train
        - outputs/data/${item.dataset}
        - outputs/plans/${key}
      outs:
        - outputs/runs/${key}

  validate:
    foreach: ${experiments}
    do:
      cmd: ${python} stages/validate.py '${key}' '${item.dataset}'
      deps:
        - stages/validate.py
        - outputs/fingerprints/code/validate
        - outputs/data/${item.dataset}
        - outputs/runs/${key}
      outs:
        - outputs/validation/${key}

  report:
    cmd: ${python} stages/report.py
    deps:
      - stages/report.py
      - configs/claims
      - outputs/fingerprints/code/report
      - outputs/fingerprints/experiments
      - outputs/entries
      - outputs/plans
      - outputs/runs
      - outputs/validation
      - outputs/failures
      - reports/history/benchmarks
    params:
      - experiments
    outs:
      - reports/report.html: {persist: true}
      - reports/report.md: {persist: true}
      - reports/summary.csv: {persist: true}
      - reports/runs.csv: {persist: true}
      - reports/results: {persist: true}
      - reports/plots: {persist: true}
    metrics:
      - reports/metrics.json: {persist: true}

# One entry, since DVC stores no empty folder and a project may lack a kind of curve. Each file's
# last column is its y.
plots:
  - reports/plots: {x: epoch}
