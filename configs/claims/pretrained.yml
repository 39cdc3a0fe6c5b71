timm_resnet50: &timm
  value: 80.38
  statistic: top-1 accuracy of the published weights at 224 pixels
  source: the model card of timm/resnet50.a1_in1k on Hugging Face

timm_resnet18:
  <<: *timm
  value: 71.49
  source: the model card of timm/resnet18.a1_in1k on Hugging Face
