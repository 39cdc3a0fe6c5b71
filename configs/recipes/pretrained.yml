# Models from Hugging Face. Size, padding and preprocessing come with the weights.

timm_resnet50:
  description: timm's ResNet-50 A1 as published, only validated
  dataset: imagenet
  init_path: timm/resnet50.a1_in1k@767268603ca0cb0bfe326fa87277f19c419566ef
  epochs: 0

timm_resnet18:
  description: timm's ResNet-18 A1 as published, only validated
  extends: timm_resnet50
  init_path: timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf

resnet18_fine_tuning:
  description: That ResNet-18, trained on your own images
  init_path: timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf
  micro_batch_size: 32
  epochs: 10
  optimiser: AdamW
  abs_learning_rate: 0.0003
  lr_schedule: cosine
  warmup_epochs: 1
  precision: "32.32"

resnet18_few_images:
  description: That ResNet-18, for a few hundred images of your own
  extends: resnet18_fine_tuning
  epochs: 20
  micro_batch_size: 16
  abs_learning_rate: 0.001
  BN_decay: 0.8
  balanced_sampling: true

dinov2_small_fine_tuning:
  description: All of DINOv2's ViT-S/14, trained on your own images at a rate that decays by layer
  init_path: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
  micro_batch_size: 16
  epochs: 5
  warmup_epochs: 1
  abs_learning_rate: 0.00005
  layer_decay: 0.75
  gradient_clip_norm: 1
  balanced_sampling: true
  weight_groups:
    - {name: new head, weights: [head], rate_factor: 20}

# Linear probes. The seed changes nothing in them, so one run is the answer.
dinov2_small_probe:
  description: A logistic regression on DINOv2's features of your own images
  init_path: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
  validation_crop_share: 1
  linear_probe: true
  balanced_sampling: true

dinov2_small_cifar10_probe:
  description: DINOv2's linear probe of ViT-S/14 on CIFAR-10
  dataset: cifar-10
  init_path: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
  validation_crop_share: 1
  position_offset: 0.1
  linear_probe: true
  linear_probe_iterations: 1000

resnet50_cifar10_probe:
  description: Ericsson et al.'s linear probe of torchvision's ResNet-50 on CIFAR-10
  dataset: cifar-10
  init_path: timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa
  validation_crop_share: 1
  resize_method: pillow_bicubic
  linear_probe: true
  linear_probe_c: 0.056
  linear_probe_iterations: 100
