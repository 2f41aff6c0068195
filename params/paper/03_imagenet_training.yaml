# ForAug's main table: ten models on ImageNet, without and with it. Cost: 80 to 1,100 H100 hours a variant.
# Published top-1 of ViT-S: 79.1 and 81.4. 09_report has the others.
# The recipes follow the training code that the paper says it adopts. Ours: 300 epochs, and no DropBlock in the ResNets.
data: data/imagenet
output_dir: outputs/paper/imagenet
experiment: imagenet
recipe: three_augment
renderer: hybrid  # colour on the GPU, so that fewer cores can feed it
seeds: [0, 1, 2]
recombination: {misses: drop}  # ours: the plain arm drops those photos too, so that both take the same steps
variants:
  vit-s: {model: vit_small_patch16_224}
  vit-b: {model: vit_base_patch16_224}
  vit-l: {model: vit_large_patch16_224, device_batch_size: 128}
  deit-s: {model: deit_small_patch16_224, recipe: deit}
  deit-b: {model: deit_base_patch16_224, recipe: deit}
  deit-l:  # timm has no DeiT-L; this is the same network
    model: vit_large_patch16_224
    recipe: deit
    recipe_changes: {learning_rate: 5.0e-4}  # ours
    device_batch_size: 128
  swin-ti: {model: swin_tiny_patch4_window7_224}
  swin-s: {model: swin_small_patch4_window7_224}
  resnet-50: {model: resnet50}
  resnet-101: {model: resnet101}
