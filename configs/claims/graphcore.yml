cifar10_resnet20_10_epochs:
  metric: val_acc
  band: [80, 87]
  statistic: the bounds that Graphcore's test asserts for one run on one IPU
  source: >-
    graphcore/examples at v2.3.0, applications/tensorflow/cnns/training/test/test_resnet.py,
    TestCifar10Training

cifar10_resnet20_50_epochs:
  metric: val_acc
  band: [89, 91]
  statistic: >-
    the bounds that Graphcore's test asserts for one run on one IPU, on the mean of the two
    checkpoints before the last
  source: >-
    graphcore/examples at v2.4.0, applications/tensorflow/cnns/training/test/test_resnet.py,
    TestCifar10FullTraining
