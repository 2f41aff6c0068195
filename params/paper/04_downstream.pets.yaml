# The Oxford-IIIT Pets column of ForAug's downstream table, from the runs of 03_imagenet_training.yaml.
# Cost: 0.4 to 5 H100 hours a variant. Published top-1 of ViT-S: 93.8 without ForAug, and 94.5 with it.
data: data/oxford-iiit-pet
output_dir: outputs/paper/imagenet
experiment: pets
seeds: [0, 1, 2]
# Ours: the paper states none of these. The recipe is the pretraining's.
recipe: three_augment
epochs: 500
recipe_changes: {learning_rate: 3.0e-4, batch_size: 512}
evaluate_every: 10
variants:
  vit-s: {pretraining: imagenet-vit-s}
  vit-b: {pretraining: imagenet-vit-b}
  vit-l: {pretraining: imagenet-vit-l, device_batch_size: 128}
  deit-s: {pretraining: imagenet-deit-s, recipe: deit}
  deit-b: {pretraining: imagenet-deit-b, recipe: deit}
  deit-l: {pretraining: imagenet-deit-l, recipe: deit, device_batch_size: 128}
  swin-ti: {pretraining: imagenet-swin-ti}
  swin-s: {pretraining: imagenet-swin-s}
  resnet-50: {pretraining: imagenet-resnet-50}
  resnet-101: {pretraining: imagenet-resnet-101}
