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
  caveat: the verdict is on the final weights, not on those two checkpoints

cifar10_resnext29_10_epochs:
  band: [82, 89]
  statistic: the bounds that Graphcore's test asserts for one run on one IPU
  source: >-
    graphcore/examples at v2.4.0, applications/tensorflow/cnns/training/test/test_resnext.py
  caveat: >-
    the band dates from 9f1ead3, whose default weight decay was 1e-4, and was not revised when
    that became this recipe's 1e-6

cifar10_squeezenet_10_epochs:
  band: [57, 67]
  statistic: the bounds that Graphcore's test asserts for one run on one IPU
  source: >-
    graphcore/examples at 95ec14e, applications/tensorflow/cnns/training/test/test_squeezenet.py
  caveat: >-
    the band dates from 9f1ead3, whose default weight decay was 1e-4, and was not revised when
    that became this recipe's 1e-6

cifar10_squeezenet_400_epochs:
  band: [83, 87]
  statistic: >-
    the bounds that Graphcore's test asserts for one run on one IPU, on the mean of the two
    checkpoints before the last
  source: >-
    graphcore/examples at ceb1a59, applications/tensorflow/cnns/training/test/test_squeezenet.py
  caveat: >-
    the band dates from 9f1ead3, which had a weight decay of 1e-4 and a linear fall of the rate,
    and was not revised when those changed; the verdict is on the final weights, not on those two
    checkpoints

imagenet_resnet50: &early_readme
  value: 75.1
  statistic: top-1 accuracy, from an unstated number of runs on 2 IPUs
  source: graphcore/examples at 9f1ead3, applications/tensorflow/cnns/training/README.md
  caveat: >-
    that revision padded strided convolutions evenly and started every norm scale at 1, where
    this model follows v2.4.0;
    ImageNet in folders has no boxes, so its crops differ from those of TFRecords with boxes

imagenet_resnet50_cosine:
  <<: *early_readme
  value: 77.3
  statistic: approximate top-1 accuracy, from an unstated number of runs on 4 IPUs

mk2_resnet50_gn_16ipus:
  floor: 75.9
  statistic: the top-1 accuracy that a run on 16 IPUs is said to reach at least
  source: graphcore/examples at ceb1a59, applications/tensorflow/cnns/training/README.md
  caveat: &boxes >-
    ImageNet in folders has no boxes, so its crops differ from those of TFRecords with boxes

mk1_resnet50_16ipus:
  floor: 75.9
  statistic: the top-1 accuracy that a run on 16 IPUs is said to reach at least
  source: &readme graphcore/examples at v2.4.0, applications/tensorflow/cnns/training/README.md
  caveat: *boxes

mk2_resnext101_16ipus:
  value: 78.8
  statistic: top-1 accuracy, from an unstated number of runs on 16 IPUs
  source: *readme
  caveat: >-
    the figure is from v2.4.0 and the settings are those of its config in v2.1.0;
    ImageNet in folders has no boxes, so its crops differ from those of TFRecords with boxes

mk2_efficientnet_b4_g1_16ipus: &efficientnet_b4
  value: 82
  statistic: approximate top-1 accuracy, from an unstated number of runs on 16 IPUs
  weights: weight_avg_exp_0.97
  source: *readme
  caveat: >-
    the 350 epochs are the trainer's default, and the figure is taken to be that of the averaged
    weights, which the recipe validates last;
    ImageNet in folders has no boxes, so its crops differ from those of TFRecords with boxes

mk2_efficientnet_b4_g16_16ipus:
  <<: *efficientnet_b4
  value: 82.6

efficientnet_b4_g1_with_batch_norm_16ipus:
  <<: *efficientnet_b4
  value: 82.6
  source: graphcore/examples at v3.0.0, vision/cnns/tensorflow1/training/README.md
  caveat: >-
    that README says a micro-batch of 5 with statistics over 40, where its config and this recipe
    have 6 and 48; the 350 epochs are the trainer's default, and the figure is taken to be that of
    the averaged weights;
    ImageNet in folders has no boxes, so its crops differ from those of TFRecords with boxes
