# CNTK publishes errors; these are 100 less the error. Its figures for VGG and for BN-Inception on
# ImageNet are of weights converted from Caffe, and AlexNet's is of another network, so those
# recipes have no claim.

cntk_convnet:
  value: 86
  statistic: one run, given as about 14% error
  source: microsoft/CNTK, Examples/Image/Classification/ConvNet/Python/README.md
  caveat: >-
    the figure is approximate, and the 80 epochs are the script's; CNTK read its mean image back
    scrambled, which this recipe does not

cntk_resnet20: &resnet
  value: 91.77
  statistic: one run, 8.23% error
  source: >-
    microsoft/CNTK, PretrainedModels/Image.md and
    Examples/Image/Classification/ResNet/Python/README.md
  caveat: >-
    the 160 epochs and the crops of 0.8 to 1 of the side are the script's, though its README
    describes a fixed 0.8; CNTK read its mean image back scrambled and centred its padding, which
    this recipe does not

cntk_resnet110:
  <<: *resnet
  value: 93.76
  statistic: one run, 6.24% error

cntk_bn_inception_cifar:
  value: 94.0
  statistic: one run, given as about 6.0% error
  source: microsoft/CNTK, Examples/Image/Classification/GoogLeNet/BN-Inception/Python/README.md
  caveat: >-
    the figure is approximate, and stands under a script with a minibatch of 128; the recipe has
    the distributed script's epochs and its minibatch of 64

cntk_inception_v3:
  value: 78.480
  statistic: one model, 21.520% top-1 error
  source: microsoft/CNTK, PretrainedModels/Image.md
  caveat: that model's epochs and minibatch are not published; the recipe has the script's
