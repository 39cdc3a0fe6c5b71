# CNTK's examples. Rates, momentum and crops are the models' defaults, which
# `reprotrain plan --config NAME` shows. CNTK's minibatch is global, so replicas divide it.
# Without batch norm that changes no maths, and those recipes come divided.

cntk_convnet:
  description: CNTK's ConvNet for CIFAR-10, minibatch 64
  model: convnet
  dataset: cifar-10
  replicas: 2
  micro_batch_size: 32
  epochs_per_ckpt: 5

cntk_resnet20:
  description: CNTK's ResNet-20 for CIFAR-10, minibatch 128
  model: cntk_resnet
  model_size: 20
  dataset: cifar-10
  epochs_per_ckpt: 5

cntk_resnet20_2_workers:
  description: The same as CNTK's distributed script has it, with 128 for each worker
  extends: cntk_resnet20
  replicas: 2

cntk_resnet110:
  description: CNTK's ResNet-110 for CIFAR-10, minibatch 128
  extends: cntk_resnet20
  model_size: 110

cntk_bn_inception_cifar:
  description: CNTK's BN-Inception for CIFAR-10, minibatch 64
  model: bn_inception
  dataset: cifar-10
  epochs_per_ckpt: 5

cntk_bn_inception:
  description: CNTK's BN-Inception for ImageNet, minibatch 64
  model: bn_inception
  dataset: imagenet
  epochs_per_ckpt: 10

cntk_alexnet:
  description: CNTK's AlexNet for ImageNet, minibatch 256
  model: alexnet
  dataset: imagenet
  replicas: 8
  micro_batch_size: 32
  epochs_per_ckpt: 10

cntk_vgg16:
  description: CNTK's VGG16 for ImageNet, minibatch 128
  model: vgg
  model_size: 16
  dataset: imagenet
  replicas: 8
  micro_batch_size: 16
  epochs_per_ckpt: 10

cntk_vgg19:
  description: CNTK's VGG19 for ImageNet, minibatch 128
  extends: cntk_vgg16
  model_size: 19

cntk_inception_v3:
  description: CNTK's Inception-V3 for ImageNet, minibatch 64
  model: inception_v3
  dataset: imagenet
  epochs_per_ckpt: 10

cntk_speech_lstm:
  description: CNTK's speech LSTM for AN4, with one stream of 250 frames for each of two workers
  model: speech_lstm
  dataset: an4
  replicas: 2
  epoch_size: 50000
  epochs_per_ckpt: 10

cntk_seq2seq:
  description: CNTK's letters-to-phonemes model for CMUDict, minibatch 72 tokens
  model: seq2seq
  dataset: cmudict
  replicas: 2
  micro_batch_size: 36
  epoch_size: 908241
