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
