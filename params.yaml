# What `dvc repro` and the flow run. `reprotrain add RECIPE` adds to it; docs/reproducing.md has
# every key. All three sections must be present, even when empty.

# experiment: the experiment from whose weights it starts
start_from: {}

datasets:
  fashion-mnist-sample:
    dataset: fashion-mnist-sample

experiments:
  quickstart:
    recipe: fashion_resnet8
    dataset: fashion-mnist-sample
    seeds: [1, 2, 3]
    overrides: {}
