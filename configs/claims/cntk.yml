# CNTK publishes errors; these are 100 less the error. Its figures for VGG and for BN-Inception on
# ImageNet are of weights converted from Caffe, so those recipes have no claim.

cntk_convnet:
  value: 86
  statistic: one run, given as about 14% error
  source: microsoft/CNTK, Examples/Image/Classification/ConvNet/Python/README.md
  caveat: the figure is approximate, and the 80 epochs are the script's

cntk_resnet20:
  value: 91.77
  statistic: one run, 8.23% error
  source: microsoft/CNTK, Examples/Image/Classification/ResNet/Python/README.md
  caveat: the 160 epochs are the script's

cntk_resnet110:
  value: 93.76
  statistic: one run, 6.24% error
  source: microsoft/CNTK, Examples/Image/Classification/ResNet/Python/README.md
  caveat: the 160 epochs are the script's

cntk_bn_inception_cifar:
  value: 94
  statistic: one run, given as about 6.0% error
  source: microsoft/CNTK, Examples/Image/Classification/GoogLeNet/BN-Inception/Python/README.md
  caveat: the figure is approximate, and the epochs and minibatch are the distributed script's

cntk_alexnet:
  value: 59.894
  statistic: one model, 40.106% top-1 error on the centre crop
  source: microsoft/CNTK, PretrainedModels/Image.md
  caveat: the 112 epochs are the script's

cntk_inception_v3:
  value: 78.48
  statistic: one model, 21.520% top-1 error
  source: microsoft/CNTK, PretrainedModels/Image.md
  caveat: that model's epochs and minibatch are not published; the recipe has the script's
