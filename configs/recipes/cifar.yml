# Options that are not stated take Graphcore's defaults; `reprotrain plan --config NAME` shows them.

cifar10_resnet20:
  description: Graphcore's defaults for CIFAR-10, 160 epochs
  model: resnet
  model_size: 20
  dataset: cifar-10

cifar10_resnet20_10_epochs:
  description: Graphcore's short CIFAR-10 training test
  extends: cifar10_resnet20
  epochs: 10
  warmup_epochs: 0
  learning_rate_decay: 0.1
  learning_rate_schedule: [0.5, 0.75, 0.875]

cifar10_resnet20_50_epochs:
  description: Graphcore's full CIFAR-10 training test
  extends: cifar10_resnet20
  epochs: 50
  micro_batch_size: 48
  warmup_epochs: 2
  lr_schedule: cosine
  label_smoothing: 0.05
  base_learning_rate_exponent: -5
  precision: "16.32"
