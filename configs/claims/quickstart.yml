fashion_resnet8:
  value: 86.01
  deviation: 0.55
  runs: 10
  summary: mean
  origin: measured
  statistic: the mean of seeds 101 to 110, on the sample's 2,000 test images
  source: reports/reproductions/fashion_resnet8_reference in reprotrain's repository
