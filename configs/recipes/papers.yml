# Other authors' recipes that fit two CPU cores. configs/claims/papers.yml cites each one, and says
# what we chose where its source is silent. Without batch norm or dropout, dividing a batch into
# micro-batches changes no maths, so those recipes come divided.

tensorflow_cnn_tutorial:
  description: TensorFlow's CNN tutorial on CIFAR-10
  model: reprotrain.models.papers.tensorflow_tutorial:cnn
  dataset: cifar-10
  train_steps:
    - scale: 1/255
  micro_batch_size: 32
  last_batch: kept
  epochs: 10
  optimiser: Adam
  adam_epsilon: 1e-7
  adam_epsilon_place: before_correction
  abs_learning_rate: 0.001
  lr_schedule: constant

caffe_cifar10_quick:
  description: Caffe's cifar10_quick example
  model: reprotrain.models.papers.caffe:cifar10_quick
  dataset: cifar-10
  train_steps:
    - subtract_mean_image
  shuffle: false
  micro_batch_size: 50
  global_batch_size: 100
  epochs: 10  # 5,000 updates
  optimiser: momentum
  folded_momentum: true
  weight_decay: 0.004
  abs_learning_rate: 0.001
  lr_schedule: piecewise_constant
  lr_points: {4000 updates: 0.1}
  weight_groups:
    - {name: biases, roles: bias, rate_factor: 2}

# DeepOBS. The rates are constant, so fewer epochs are a prefix of the recipe, and have a claim too.

_deepobs:
  shuffle_buffer: 20000
  micro_batch_size: 64
  global_batch_size: 128
  last_batch: dropped
  validation_last_batch: dropped
  epochs: 100
  lr_schedule: constant
  keep_ckpts: 2

_deepobs_fmnist_2c2d:
  extends: _deepobs
  model: reprotrain.models.papers.deepobs:two_conv_two_dense
  dataset: fashion-mnist
  train_steps:
    - scale: 1/255

_deepobs_cifar10_3c3d:
  extends: _deepobs
  model: reprotrain.models.papers.deepobs:three_conv_three_dense
  dataset: cifar-10
  train_steps:
    - pad: 2
    - random_crop: 32
    - random_mirror
    - random_brightness: 63/255  # Meant for pixels up to 1, but the source applies it to these.
    - random_saturation: [0.5, 1.5]
    - random_contrast: [0.2, 1.8]
    - standardise_each_image
  validation_steps:
    - standardise_each_image
  weight_decay: 0.002

_deepobs_momentum:
  optimiser: momentum
  momentum: 0.99

_deepobs_adam:
  optimiser: Adam
  adam_epsilon: 1e-8
  adam_epsilon_place: before_correction

deepobs_fmnist_2c2d_sgd:
  description: DeepOBS's fmnist_2c2d under SGD
  extends: _deepobs_fmnist_2c2d
  optimiser: SGD
  abs_learning_rate: 0.158489

deepobs_fmnist_2c2d_momentum:
  description: DeepOBS's fmnist_2c2d under momentum
  extends: [_deepobs_fmnist_2c2d, _deepobs_momentum]
  abs_learning_rate: 0.00251189

deepobs_fmnist_2c2d_adam:
  description: DeepOBS's fmnist_2c2d under Adam
  extends: [_deepobs_fmnist_2c2d, _deepobs_adam]
  abs_learning_rate: 0.000251189

deepobs_cifar10_3c3d_sgd:
  description: DeepOBS's cifar10_3c3d under SGD
  extends: _deepobs_cifar10_3c3d
  optimiser: SGD
  abs_learning_rate: 0.0630957

deepobs_cifar10_3c3d_momentum:
  description: DeepOBS's cifar10_3c3d under momentum
  extends: [_deepobs_cifar10_3c3d, _deepobs_momentum]
  abs_learning_rate: 0.000398107

deepobs_cifar10_3c3d_adam:
  description: DeepOBS's cifar10_3c3d under Adam
  extends: [_deepobs_cifar10_3c3d, _deepobs_adam]
  abs_learning_rate: 0.000398107

# airbench. Its source sums the loss over a batch; these rates and decays are for the mean.

_airbench:
  model: reprotrain.models.papers.airbench:net
  initialiser: reprotrain.models.papers.airbench:whitening
  dataset: cifar-10
  train_steps:
    - scale: 1/255
    - &standardise
      standardise: {mean: [0.4914, 0.4822, 0.4465], deviation: [0.2470, 0.2435, 0.2616]}
    - alternating_mirror
    - random_shift: {pixels: 2, mode: reflect}
  validation_steps:
    - scale: 1/255
    - *standardise
  validation_views:
    - {weight: 2}
    - {weight: 2, steps: [mirror]}
    - steps: [&forth {shift: {down: 1, right: 1, mode: reflect}}]
    - steps: [*forth, mirror]
    - steps: [&back {shift: {down: -1, right: -1, mode: reflect}}]
    - steps: [*back, mirror]
  last_batch: dropped
  precision: "16.16"
  stochastic_rounding: false
  BN_decay: 0.6
  label_smoothing: 0.2
  label_smoothing_over: all_classes
  optimiser: momentum
  momentum: 0.85
  nesterov: true
  lr_schedule: piecewise_linear
  log_freq: 8
  epochs_per_ckpt: 4

airbench93:
  description: airbench's 93% on CIFAR-10 in 11 epochs
  extends: _airbench
  model_arguments: {widths: [64, 128, 128]}
  micro_batch_size: 1024
  epochs: 11
  abs_learning_rate: 1.5
  weight_decay: 1.3304e-3
  lr_points: {0: 0.2, 23%: 1, 100%: 0.07}
  lookahead_every: 5
  lookahead_keep: 0.7737809375  # 0.95^5
  lookahead_power: 3
  weight_groups:
    - {name: whitening bias, weights: whiten/bias, frozen_from: 3 epochs}
    - {name: norm biases, roles: norm, rate_factor: 64, weight_decay: 2.0788e-5}

airbench94:
  description: airbench's 94% on CIFAR-10 in 9.9 epochs
  extends: airbench93
  model_arguments: {widths: [64, 256, 256]}
  iterations: 476
  epochs: null

airbench94_muon:
  description: airbench's 94% on CIFAR-10 in 8 epochs of Muon
  extends: _airbench
  model_arguments: {logit_divisor: 256, unit_head: true, random_whitening_bias: true}
  micro_batch_size: 2000
  epochs: 8
  abs_learning_rate: 106
  weight_decay: 3.774e-5
  lr_points: {100%: 0}
  weight_groups:
    - name: filters
      weights: group*/conv*
      optimiser: Muon
      momentum: 0.6
      muon_steps: 3
      muon_scaling: weight_norm
      abs_learning_rate: 0.24
      weight_decay: 0
    - {name: head, weights: head, abs_learning_rate: 1340, weight_decay: 2.985e-6}
    - {name: whitening bias, weights: whiten/bias, lr_points: {3 epochs: 0}, frozen_from: 3 epochs}

he_resnet20:
  description: He et al.'s ResNet-20 on CIFAR-10
  model: reprotrain.models.papers.he:resnet
  dataset: cifar-10
  train_steps:
    - subtract_mean_image
    - pad: 4
    - random_crop: 32
    - random_mirror
  validation_steps:
    - subtract_mean_image
  replicas: 2
  micro_batch_size: 64
  iterations: 64000
  optimiser: momentum
  weight_decay: 1e-4
  BN_decay: 0.9
  abs_learning_rate: 0.1
  lr_schedule: piecewise_constant
  lr_points: {32000 updates: 0.1, 48000 updates: 0.01}
  log_freq: 200
  epochs_per_ckpt: 10
