timm_resnet50: &timm
  value: 80.38
  examples: 50000
  statistic: top-1 accuracy of the published weights at 224 pixels
  source: the model card of timm/resnet50.a1_in1k on Hugging Face
  caveat: >-
    JPEGs are decoded with TensorFlow's fast transform, about one grey level from Pillow's on
    average, and the centre crop's offset is rounded down, so it can be a pixel from timm's

timm_resnet18:
  <<: *timm
  value: 71.49
  source: the model card of timm/resnet18.a1_in1k on Hugging Face

dinov2_small_cifar10_probe:
  value: 97.7
  examples: 10000
  statistic: top-1 accuracy of a logistic regression on the frozen class token of ViT-S/14
  source: Oquab et al. (2023), arXiv 2304.07193, table 8
  caveat: >-
    the protocol is that of dinov2/eval/log_regression.py in facebookresearch/dinov2, which the
    paper does not say made the table. That script fits with cuML, to a tolerance of 1e-12. Here
    scikit-learn stops at 1e-6, and chooses C on another tenth of the training set, by Newton's
    method and with the loss to settle ties. The figure was read in a transcription

resnet50_cifar10_probe:
  value: 91.47
  examples: 10000
  statistic: top-1 accuracy of a logistic regression with C = 0.056 on the frozen, pooled features
  source: Ericsson et al. (2021), arXiv 2011.13377, as the readme of linusericsson/ssl-transfer has it
  caveat: >-
    the authors too stop L-BFGS after 100 iterations, and hide the warning. Theirs was an earlier
    scikit-learn, which minimised the summed loss and not the mean, so its steps differ
