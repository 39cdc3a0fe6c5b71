shapes_1f+shapes_2f+shapes_4f:
  metric: val_t2v_R1
  floor: 7.8125
  origin: target
  statistic: ten times chance among 128 held-out generated clips, after the three-step curriculum
  source: reprotrain; it says nothing of WebVid or of the paper's figures
