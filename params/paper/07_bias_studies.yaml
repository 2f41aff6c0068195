# ForAug's figures of background robustness, foreground focus and size bias, and its table of centre bias.
# Cost: 1 to 5 H100 hours a variant. Published centre bias of ViT-S: 25.5 without ForAug, and 22.0 with it.
# Ours: the size factors, the steps of Integrated Gradients, and cropping before pasting (docs/audit.md).
output_dir: outputs/paper/imagenet
experiment: imagenet
benchmarks: {imagenet9: data/bg_challenge, counteranimal: data/LAION-final}
focus_photos: null
batch_size: 256
variants:
  vit-s:
  vit-b:
  vit-l:
  deit-s:
  deit-b:
  deit-l:
  swin-ti:
  swin-s:
  resnet-50:
  resnet-101:
