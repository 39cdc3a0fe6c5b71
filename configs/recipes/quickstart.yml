fashion_resnet8:
  description: ResNet-8 on the embedded Fashion-MNIST sample
  model: resnet
  model_size: 8
  dataset: fashion-mnist-sample
  train_with_valid_preprocessing: true
  precision: "32.32"
  micro_batch_size: 16
  gradient_accumulation_count: 4
  shards: 2
  pipeline_splits: [b2/0]
  epochs: 3
  optimiser: momentum
  abs_learning_rate: 0.1
  lr_schedule: cosine
  warmup_epochs: 0.25
  weight_decay: 0.0005
  BN_decay: 0.9
  logs_per_epoch: 4
