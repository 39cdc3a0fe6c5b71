# `reprotrain benchmark` runs these; docs/benchmarks.md has the format. None needs a dataset.

log_options: &log
  data:
    # The slowest row is the first, which includes compilation.
    throughput: {regexp: 'tput=([\d.]+)', skip: 1}
    loss: {regexp: 'loss=([\d.e+-]+)', reduction_type: final}
  timeout: 1800

quickstart:
  <<: *log
  description: The default experiment from end to end, on real data
  cmd: reprotrain train --config fashion_resnet8 --no-logs

resnet20_gen:
  <<: *log
  description: CIFAR ResNet-20 in one shard and in two
  parameters: {shards: [1, 2]}
  cmd: >-
    reprotrain train --config cifar10_resnet20 --generated-data --shards {shards}
    --micro-batch-size 8 --gradient-accumulation-count 16
    --iterations 30 --log-freq 10 --no-validation --no-logs

efficientnet_b0_gen:
  <<: *log
  description: The paper's half-resolution B0, at an eighth of its batch
  cmd: >-
    reprotrain train --config B0-G16-LN_PN-Half_16IPU_2x8 --generated-data
    --replicas 1 --global-batch-size 96
    --iterations 4 --log-freq 1 --no-validation --no-logs
