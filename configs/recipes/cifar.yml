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

cifar10_resnet20_2_replicas:
  description: Graphcore's replicated CIFAR-10 test, 20 epochs
  extends: cifar10_resnet20
  epochs: 20
  replicas: 2
  learning_rate_decay: 0.5
  learning_rate_schedule: [0.5, 0.9]

cifar100_resnet20:
  description: Graphcore's defaults for CIFAR-100, 160 epochs
  extends: cifar10_resnet20
  dataset: cifar-100

cifar10_resnext29_10_epochs:
  description: Graphcore's short ResNeXt test
  extends: cifar10_resnet20_10_epochs
  model: resnext
  model_size: 29
  micro_batch_size: 8

cifar10_resnext29_2_replicas:
  description: Graphcore's replicated ResNeXt test, 20 epochs
  extends: cifar10_resnet20_2_replicas
  model: resnext
  model_size: 29
  micro_batch_size: 4

cifar10_squeezenet_10_epochs:
  description: Graphcore's short SqueezeNet test
  model: squeezenet
  use_bypass: true
  dataset: cifar-10
  epochs: 10
  lr_schedule: polynomial_decay_lr
  abs_learning_rate: 0.1
  abs_end_learning_rate: 0.0001
  poly_lr_decay_power: 1
  warmup_epochs: 0

cifar10_squeezenet_400_epochs:
  description: Graphcore's full SqueezeNet test
  extends: cifar10_squeezenet_10_epochs
  epochs: 400
  poly_lr_decay_power: 2
  label_smoothing: 0.05
  precision: "16.32"

mk2_resnet8_test:
  description: Graphcore's smoke test, without validation
  extends: cifar10_resnet20
  model_size: 8
  epochs: 10
  logs_per_epoch: 1
  validation: false
  enable_half_partials: true
