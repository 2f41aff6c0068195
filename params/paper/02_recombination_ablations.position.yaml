# ForAug's table of the Bates parameter in training and in testing. Cost: some 20 H100 hours.
# Published: uniform positions (eta=1) train best, with 72.3 on the untouched photos.
data: data/tiny-imagenet-200
output_dir: outputs/paper/tiny-imagenet-200
experiment: tiny-vit-s
model: vit_small_patch16_224
recipe: three_augment  # ours: on TinyImageNet, the paper states neither recipe, epochs nor input size
renderer: hybrid  # colour on the GPU, so that fewer cores can feed it
seeds: [0, 1, 2]
studies: [position]
# Ours: the table does not name the other settings. Its 72.3 is closest to those of the row "crop first".
recombination: {background: same, order: crop_paste, pruning: null, originals: 0, sigma_max: 0, misses: drop}
