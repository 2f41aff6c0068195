# The ImageNet rows of ForAug's recombination ablation, and its copy-paste ladder. Cost: some 450 H100 hours.
# Published top-1 of ViT-S: 79.1 without ForAug, 31.3 with simple copy-paste, 81.4 with ForAug.
data: data/imagenet
output_dir: outputs/paper/imagenet
experiment: ablation-imagenet
model: vit_small_patch16_224
recipe: three_augment  # its 300 epochs are ours
renderer: hybrid  # colour on the GPU, so that fewer cores can feed it
seeds: [0, 1, 2]
recombination: {misses: drop}
studies: [ladder]  # ours: mixed labels are weighted by visible area
own_studies:
  recombination:
    same background: {background: same, sigma_max: 0}
    edge smoothing: {background: same}
    all backgrounds: {}
