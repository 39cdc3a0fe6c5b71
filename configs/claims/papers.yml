tensorflow_cnn_tutorial:
  floor: 70
  statistic: one run, said to be over 70%
  source: tensorflow/docs at 7c36502, site/en/tutorials/images/cnn.ipynb
  caveat: the notebook stores no output, and its remark on one run is no promise for every seed

caffe_cifar10_quick:
  value: 75.33
  epoch: 10
  at_epochs:
    1: {value: 55.04}
  statistic: one run
  source: BVLC/caffe at 9b89154, examples/cifar10/readme.md
  caveat: the log is from March 2014, and the solver's and the network's files have changed since

_deepobs: &deepobs
  epoch: 100
  runs: 10
  examples: 9984
  statistic: the mean of seeds 42 to 51, computed from the published logs
  source: fsschneider/DeepOBS_Baselines at 3da285a

deepobs_fmnist_2c2d_sgd:
  <<: *deepobs
  value: 92.27
  deviation: 0.18
  at_epochs:
    1: {value: 85.45, deviation: 1.18}
    5: {value: 89.56, deviation: 0.68}
    10: {value: 90.24, deviation: 0.74}
    20: {value: 90.95, deviation: 0.29}
    50: {value: 92.18, deviation: 0.22}

deepobs_fmnist_2c2d_momentum:
  <<: *deepobs
  value: 92.14
  deviation: 0.21
  at_epochs:
    1: {value: 85.17, deviation: 0.84}
    5: {value: 89.88, deviation: 0.62}
    10: {value: 90.60, deviation: 0.56}
    20: {value: 90.96, deviation: 0.34}
    50: {value: 91.93, deviation: 0.24}

deepobs_fmnist_2c2d_adam:
  <<: *deepobs
  value: 92.34
  deviation: 0.29
  at_epochs:
    1: {value: 85.26, deviation: 0.57}
    5: {value: 89.67, deviation: 0.37}
    10: {value: 90.99, deviation: 0.36}
    20: {value: 90.70, deviation: 0.79}
    50: {value: 91.73, deviation: 0.42}

deepobs_cifar10_3c3d_sgd:
  <<: *deepobs
  value: 83.71
  deviation: 1.21
  at_epochs:
    1: {value: 44.92, deviation: 3.54}
    5: {value: 67.01, deviation: 1.45}
    10: {value: 74.36, deviation: 1.17}
    20: {value: 78.51, deviation: 1.02}
    50: {value: 82.33, deviation: 0.99}

deepobs_cifar10_3c3d_momentum:
  <<: *deepobs
  value: 84.41
  deviation: 0.64
  at_epochs:
    1: {value: 41.32, deviation: 1.87}
    5: {value: 64.95, deviation: 1.86}
    10: {value: 73.60, deviation: 0.61}
    20: {value: 78.63, deviation: 0.91}
    50: {value: 82.97, deviation: 0.52}

deepobs_cifar10_3c3d_adam:
  <<: *deepobs
  value: 84.75
  deviation: 0.35
  at_epochs:
    1: {value: 54.23, deviation: 1.30}
    5: {value: 71.97, deviation: 0.92}
    10: {value: 75.96, deviation: 0.85}
    20: {value: 79.82, deviation: 0.29}
    50: {value: 83.04, deviation: 0.64}

airbench93:
  value: 93.00
  runs: 50
  statistic: the mean of 50 runs, on six views
  source: KellerJordan/cifar10-airbench at f1c599c, airbench/lib_airbench93.py
  caveat: >-
    the source gives no spread between runs, and its rates are converted to the mean gradient;
    where float16 is used, batch norm's offsets are stored in it too

airbench94:
  value: 94.01
  runs: 1000
  deviation: 0.13
  statistic: the mean of 1,000 runs, on six views
  source: KellerJordan/cifar10-airbench at f1c599c, legacy/airbench94.py
  caveat: >-
    the deviation is that of a descendant, hiverge/cifar10-speedrun, and the rates are converted to
    the mean gradient; where float16 is used, batch norm's offsets are stored in it too

airbench94_muon:
  value: 94.01
  runs: 200
  deviation: 0.13
  statistic: the mean of 200 runs, on six views
  source: KellerJordan/cifar10-airbench at f1c599c, airbench94_muon.py
  caveat: >-
    the deviation is that of a descendant, hiverge/cifar10-speedrun, and the rates are converted to
    the mean gradient; the source's Newton-Schulz iteration is in bfloat16, and ours in float32;
    where float16 is used, batch norm's offsets are stored in it too

he_resnet20:
  value: 91.25
  deviation: 0.16
  statistic: one figure, 8.75% error, of an unstated number of runs
  source: He et al., arXiv:1512.03385, section 4.2 and table 6
  caveat: >-
    the deviation is ResNet-110's; where the paper is silent we chose He's initialiser by fan-in,
    padding with zeros once the mean is subtracted, batch norm over each half of 64 with an epsilon
    of 1e-5 and a decay of 0.9, weight decay on every weight, momentum with the rate not folded in,
    new channels at the end of a shortcut, and epochs that run into each other
