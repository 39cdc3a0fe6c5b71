# `reprotrain benchmark` runs these; docs/scheduling.md has the format.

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

# Frozen in Time. Those named *_conv need WebVid/ and MSRVTT/ in $DATASETS_DIR, and run in order.

frozen_gen:
  <<: *log
  description: One frame at full size, from random weights, at a thirtieth of the batch
  cmd: >-
    reprotrain train --model frozen_in_time --dataset webvid --generated-data --shards 8
    --micro-batch-size 2 --gradient-accumulation-count 8
    --iterations 3 --log-freq 1 --no-validation --no-logs

frozen_1f_real_conv: &curriculum
  <<: *log
  timeout: null
  description: The curriculum's first step
  cmd: reprotrain train --config frozen_1f --data-dir $DATASETS_DIR --skip-broken --logs-path logs/frozen_1f

frozen_2f_real_conv:
  <<: *curriculum
  description: Its second step
  cmd: >-
    reprotrain train --config frozen_2f --data-dir $DATASETS_DIR --skip-broken
    --init-path logs/frozen_1f --logs-path logs/frozen_2f

frozen_4f_real_conv:
  <<: *curriculum
  description: Its third step
  cmd: >-
    reprotrain train --config frozen_4f --data-dir $DATASETS_DIR --skip-broken
    --init-path logs/frozen_2f --logs-path logs/frozen_4f
