# The paper's baseline curve. All its other accuracies follow a fine-tuning at a resolution that
# is not given with the recipes, so they attach to no recipe.

B0-G1-GN-Native_16IPU_2x8: &baseline
  value: 76.2
  origin: plot
  rounding: 0.2
  statistic: top-1 accuracy without fine-tuning, on an IPU-POD16
  weights: weight_avg_exp_0.97
  source: >-
    graphcore-research/making-efficientnet-more-efficient at 874d392, img/front_page.png, the plot
    for arXiv 2106.03640
  caveat: >-
    the value is read from a marker's position, to within about 0.1;
    ImageNet in folders has no boxes, so its crops differ from those of TFRecords with boxes
B1-G1-GN-Native_16IPU_4x4: {<<: *baseline, value: 78.2}
B2-G1-GN-Native_16IPU_4x4: {<<: *baseline, value: 79.2}
B3-G1-GN-Native_16IPU_4x4: {<<: *baseline, value: 80.6}
B4-G1-GN-Native_16IPU_4x4: {<<: *baseline, value: 82.0}
B5-G1-GN-Native_16IPU_4x4: {<<: *baseline, value: 82.8}
