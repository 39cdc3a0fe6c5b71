# The recipes of Masters et al., "Making EfficientNet More Efficient" (2021), under Graphcore's
# names: size, channels in a convolution group, norm, resolution, then shards x replicas.
# Every one has a global batch of 768, from which the accumulation count follows.

_paper:
  model: efficientnet
  dataset: imagenet
  epochs: 350
  global_batch_size: 768
  optimiser: RMSprop
  lr_schedule: exponential
  label_smoothing: 0.1
  cutmix_version: 1
  weight_avg_exp: [0.97]
  precision: "16.32"
  stochastic_rounding: false
  eight_bit_io: true
  pipeline_schedule: Grouped
  enable_recomputation: true
  standard_imagenet: true
  enable_half_partials: true
  disable_variable_offloading: true
  internal_exchange_optimisation_target: balanced

# Larger models get stronger mixing.
_B0: {description: EfficientNet-B0, extends: _paper, model_size: B0, mixup_alpha: 0.1}
_B1: {description: EfficientNet-B1, extends: _B0, model_size: B1, cutmix_lambda: 0.95}
_B2: {description: EfficientNet-B2, extends: _B1, model_size: B2, cutmix_lambda: 0.9}
_B3: {description: EfficientNet-B3, extends: _B2, model_size: B3, mixup_alpha: 0.2}
_B4: {description: EfficientNet-B4, extends: _B3, model_size: B4, cutmix_lambda: 0.85}
_B5: {description: EfficientNet-B5, extends: _B4, model_size: B5, cutmix_lambda: 0.8}

_G1: {description: depthwise; group norm, group_dim: 1, expand_ratio: 6, groups: 4}
_G16: {description: groups of 16; group norm, extends: _G1, group_dim: 16, expand_ratio: 4}
_PN: {description: groups of 16; proxy norm, extends: _G16, groups: 1, proxy_norm: true}

_2x8: {shards: 2, replicas: 8}
_4x4: {shards: 4, replicas: 4}
_half: {description: half the pixels}

# The paper's last step, laid over one of the recipes below:
#   reprotrain add efficientnet_fine_tuning --start-from EXPERIMENT --image-size SIDE
# The side should equal the training one modulo 32. The paper's sides and micro-batches are not
# given with its recipes, so its fine-tuned accuracies are no claims here.
efficientnet_fine_tuning:
  description: Two more epochs of the top, without cropping; for `add --start-from`
  init_path: weight_avg_exp_0.97
  variable_filter: [Top]
  train_with_valid_preprocessing: true
  epochs: 2
  lr_schedule: cosine
  base_learning_rate_exponent: -11
  global_batch_size: 512
  micro_batch_size: 4
  replicas: 16
  shards: 1

# G1-GN-Native
B0-G1-GN-Native_16IPU_2x8:
  extends: [_B0, _G1, _2x8]
  micro_batch_size: 12
  pipeline_splits: [block3b]
B1-G1-GN-Native_16IPU_4x4:
  extends: [_B1, _G1, _4x4]
  micro_batch_size: 12
  pipeline_splits: [block2b, block4a, block5c]
B2-G1-GN-Native_16IPU_4x4:
  extends: [_B2, _G1, _4x4]
  micro_batch_size: 12
  pipeline_splits: [block2b, block4a, block5d]
  available_memory_proportion: [0.2]
B3-G1-GN-Native_16IPU_4x4:
  extends: [_B3, _G1, _4x4]
  micro_batch_size: 6
  pipeline_splits: [block2b, block4a, block5d]
  internal_exchange_optimisation_target: memory
B4-G1-GN-Native_16IPU_4x4:
  extends: [_B4, _G1, _4x4]
  micro_batch_size: 3
  pipeline_splits: [block2b, block4b, block6c]
  available_memory_proportion: [0.2]
  enable_conv_dithering: true
B5-G1-GN-Native_16IPU_4x4:
  extends: [_B5, _G1, _4x4]
  micro_batch_size: 2
  pipeline_splits: [block2c, block4a, block5g]
  available_memory_proportion: [0.07, 0.07, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1]
  enable_conv_dithering: true
  offload_fp32_weight_copy: true
  precision: "16.16"
  disable_variable_offloading: false

# G16-GN-Native
B0-G16-GN-Native_16IPU_2x8:
  extends: [_B0, _G16, _2x8]
  micro_batch_size: 12
  pipeline_splits: [block3b]
B1-G16-GN-Native_16IPU_2x8:
  extends: [_B1, _G16, _2x8]
  micro_batch_size: 8
  pipeline_splits: [block4b]
B2-G16-GN-Native_16IPU_4x4:
  extends: [_B2, _G16, _4x4]
  micro_batch_size: 12
  pipeline_splits: [block2b, block4a, block5d]
  available_memory_proportion: [0.2]
B3-G16-GN-Native_16IPU_4x4:
  extends: [_B3, _G16, _4x4]
  micro_batch_size: 8
  pipeline_splits: [block2b, block4b, block5e]
  internal_exchange_optimisation_target: memory
B4-G16-GN-Native_16IPU_4x4:
  extends: [_B4, _G16, _4x4]
  micro_batch_size: 4
  pipeline_splits: [block2c, block4c, block6a]
B5-G16-GN-Native_16IPU_4x4:
  extends: [_B5, _G16, _4x4]
  micro_batch_size: 2
  pipeline_splits: [block2e, block4f, block6e]
  available_memory_proportion: [0.2]
  enable_conv_dithering: true

# G16-GN-Half
B0-G16-GN-Half_16IPU_2x8:
  extends: [_B0, _G16, _2x8, _half]
  image_size: 160
  micro_batch_size: 24
  pipeline_splits: [block4b]
B1-G16-GN-Half_16IPU_4x4:
  extends: [_B1, _G16, _4x4, _half]
  image_size: 176
  micro_batch_size: 24
  pipeline_splits: [block2b, block4a, block5d]
B2-G16-GN-Half_16IPU_4x4:
  extends: [_B2, _G16, _4x4, _half]
  image_size: 196
  micro_batch_size: 24
  pipeline_splits: [block2b, block4a, block5d]
B3-G16-GN-Half_16IPU_4x4:
  extends: [_B3, _G16, _4x4, _half]
  image_size: 204
  micro_batch_size: 12
  pipeline_splits: [block2b, block4b, block5e]
B4-G16-GN-Half_16IPU_4x4:
  extends: [_B4, _G16, _4x4, _half]
  image_size: 252
  micro_batch_size: 8
  pipeline_splits: [block2c, block4c, block6a]
B5-G16-GN-Half_16IPU_4x4:
  extends: [_B5, _G16, _4x4, _half]
  image_size: 328
  micro_batch_size: 3
  pipeline_splits: [block2e, block4e, block6c]

# G16-LN_PN-Native
B0-G16-LN_PN-Native_16IPU_2x8:
  extends: [_B0, _PN, _2x8]
  micro_batch_size: 12
  pipeline_splits: [block3b]
B1-G16-LN_PN-Native_16IPU_2x8:
  extends: [_B1, _PN, _2x8]
  micro_batch_size: 8
  pipeline_splits: [block4b]
B2-G16-LN_PN-Native_16IPU_4x4:
  extends: [_B2, _PN, _4x4]
  micro_batch_size: 12
  pipeline_splits: [block2b, block4a, block5d]
  available_memory_proportion: [0.2]
B3-G16-LN_PN-Native_16IPU_4x4:
  extends: [_B3, _PN, _4x4]
  micro_batch_size: 8
  pipeline_splits: [block2b, block4b, block5e]
  internal_exchange_optimisation_target: memory
B4-G16-LN_PN-Native_16IPU_4x4:
  extends: [_B4, _PN, _4x4]
  micro_batch_size: 4
  pipeline_splits: [block2c, block4c, block6a]
B5-G16-LN_PN-Native_16IPU_4x4:
  extends: [_B5, _PN, _4x4]
  micro_batch_size: 2
  pipeline_splits: [block2e, block4f, block6e]
  available_memory_proportion: [0.2]
  enable_conv_dithering: true

# G16-LN_PN-Half
B0-G16-LN_PN-Half_16IPU_2x8:
  extends: [_B0, _PN, _2x8, _half]
  image_size: 160
  micro_batch_size: 24
  pipeline_splits: [block4b]
B1-G16-LN_PN-Half_16IPU_4x4:
  extends: [_B1, _PN, _4x4, _half]
  image_size: 176
  micro_batch_size: 24
  pipeline_splits: [block2b, block4a, block5d]
B2-G16-LN_PN-Half_16IPU_4x4:
  extends: [_B2, _PN, _4x4, _half]
  image_size: 196
  micro_batch_size: 24
  pipeline_splits: [block2b, block4a, block5d]
B3-G16-LN_PN-Half_16IPU_4x4:
  extends: [_B3, _PN, _4x4, _half]
  image_size: 204
  micro_batch_size: 12
  pipeline_splits: [block2b, block4b, block5e]
B4-G16-LN_PN-Half_16IPU_4x4:
  extends: [_B4, _PN, _4x4, _half]
  image_size: 252
  micro_batch_size: 8
  pipeline_splits: [block2c, block4c, block6a]
B5-G16-LN_PN-Half_16IPU_4x4:
  extends: [_B5, _PN, _4x4, _half]
  image_size: 328
  micro_batch_size: 3
  pipeline_splits: [block2e, block4e, block6c]
  available_memory_proportion: [0.2]
