# Graphcore's ImageNet recipes. Names that begin with mk1 or mk2 are those of its configs.yml;
# the settings are those of release v2.1.0 unless a comment says otherwise.

_resnet50: {model: resnet, model_size: 50, dataset: imagenet}

resnet50_1_ipu_training:
  description: Our stand-in for a config that Graphcore's tests name but no release defines
  extends: _resnet50
  micro_batch_size: 8

imagenet_resnet50:
  description: ResNet-50 with the trainer's defaults, 100 epochs
  extends: _resnet50
  micro_batch_size: 2
  shards: 2

imagenet_resnet50_cosine:
  description: ResNet-50 with a cosine rate and label smoothing, 120 epochs
  extends: imagenet_resnet50
  shards: 4
  epochs: 120
  lr_schedule: cosine
  label_smoothing: 0.1
  precision: "16.32"

_large_batch:
  optimiser: momentum
  lr_schedule: cosine
  label_smoothing: 0.1
  normalise_input: true
  eight_bit_io: true
  enable_recomputation: true
  enable_half_partials: true
  internal_exchange_optimisation_target: balanced

mk2_resnet50_gn_16ipus:
  description: ResNet-50 with group norm, batch 1,024, 65 epochs
  extends: [_resnet50, _large_batch]
  epochs: 65
  global_batch_size: 1024
  micro_batch_size: 8
  replicas: 16
  logs_per_epoch: 1
  stable_norm: true

# With 8-bit input, as in the command behind the published figure.
mk1_resnet50_16ipus:
  description: The same in four shards, for first-generation IPUs
  extends: mk2_resnet50_gn_16ipus
  micro_batch_size: 4
  replicas: 4
  shards: 4
  pipeline_splits: [b1/2/relu, b2/3/relu, b3/5/relu]
  pipeline_schedule: Grouped
  logs_per_epoch: 16
  available_memory_proportion: [0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.16, 0.2]
  max_cross_replica_buffer_size: 100000000

mk2_resnet50_bn_16ipus:
  description: ResNet-50 with batch norm, batch 16,384, 100 epochs
  extends: mk2_resnet50_gn_16ipus
  batch_norm: true
  epochs: 100
  base_learning_rate_exponent: -13
  global_batch_size: 16384
  micro_batch_size: 16
  replicas: 4
  shards: 4
  pipeline_splits: [b1/2/relu, b2/3/relu, b3/3/relu]
  pipeline_schedule: Grouped
  precision: "16.32"
  pipeline_num_parallel: 32
  available_memory_proportion: [0.15]
  disable_variable_offloading: true

# No claim: the README that gives 75.9% describes another length and rate than any release's config.
mk2_resnet50_mlperf_pod16_bs20:
  description: ResNet-50 as tuned for MLPerf, batch 1,920, 44 epochs
  extends: [_resnet50, _large_batch]
  batch_norm: true
  BN_decay: 0.9
  BN_span: 2
  fused_preprocessing: true
  epochs: 44
  lr_schedule: polynomial_decay_lr
  abs_learning_rate: 3.824
  abs_end_learning_rate: 0.0001
  weight_decay: 0.000025
  global_batch_size: 1920
  micro_batch_size: 20
  replicas: 16
  pipeline_splits: [b1/0/relu, b1/2/relu, b2/0/relu, b2/2/relu, b3/0/relu, b3/3/relu]
  pipeline_schedule: Sequential
  epochs_per_ckpt: 4
  logs_per_epoch: 5
  available_memory_proportion: [0.15]
  max_cross_replica_buffer_size: 52428800
  disable_variable_offloading: true
  gather_conv_output: true

mk2_resnext101_16ipus:
  description: ResNeXt-101, batch 768, 120 epochs
  extends: _large_batch
  model: resnext
  model_size: 101
  dataset: imagenet
  epochs: 120
  global_batch_size: 768
  micro_batch_size: 6
  replicas: 8
  shards: 2
  pipeline_splits: [b3/3/relu]
  pipeline_schedule: Grouped
  stable_norm: true
  disable_variable_offloading: true

mk2_efficientnet_b4_g1_16ipus:
  description: The paper's depthwise B4 without 8-bit input
  extends: B4-G1-GN-Native_16IPU_4x4
  eight_bit_io: false
  stochastic_rounding: true
  available_memory_proportion: [0.15]

# As of v2.4.0. In v2.1.0 this name meant RMSprop at batch 800, which has no published accuracy.
mk2_efficientnet_b4_g16_16ipus:
  description: EfficientNet-B4 in groups of 16 under LARS, batch 6,144
  extends: [mk2_efficientnet_b4_g1_16ipus, _G16, _2x8]
  optimiser: LARS
  momentum: 0.885
  lars_weight_decay: 0.0000025
  lr_schedule: polynomial_decay_lr
  base_learning_rate_exponent: -9.5
  warmup_epochs: 70
  global_batch_size: 6144
  pipeline_splits: [block4a]
  precision: "16.16"
  eight_bit_io: true

# As of v3.0.0.
efficientnet_b4_g1_with_batch_norm_16ipus:
  description: Depthwise EfficientNet-B4 with batch norm under LARS, batch 6,144
  extends: [mk2_efficientnet_b4_g16_16ipus, _G1]
  batch_norm: true
  BN_span: 8
  base_learning_rate_exponent: -10
  micro_batch_size: 6
  replicas: 16
  shards: 1
  normalise_input: true
  fused_preprocessing: true
