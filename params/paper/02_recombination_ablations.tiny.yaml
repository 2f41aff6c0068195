# ForAug's ablations of segmentation and of recombination on TinyImageNet. Cost: some 60 H100 hours a variant.
# Published top-1 of ViT-S: 68.3 without ForAug, and 77.5 in the last row.
data: data/tiny-imagenet-200
output_dir: outputs/paper/tiny-imagenet-200
experiment: tiny
recipe: three_augment  # ours: on TinyImageNet, the paper states neither recipe, epochs nor input size
renderer: hybrid  # colour on the GPU, so that fewer cores can feed it
seeds: [0, 1, 2]
recombination: {background: same, order: crop_paste, pruning: null, originals: 0, sigma_max: 0, misses: drop}
studies: []
own_studies:
  segmentation:
    specific prompt + LaMa: {store: {prompt: specific, infill: lama}}
    general prompt + LaMa: {store: {infill: lama}}
    general prompt + Attentive Eraser: {}
  recombination:
    mean size + LaMa: {size: mean, store: {prompt: specific, infill: lama}}
    range + LaMa: {store: {prompt: specific, infill: lama}}
    crop first: {}
    paste first: {order: paste_crop}
    pruning 1.0: {order: paste_crop, pruning: 1.0}
    pruning 0.8: {order: paste_crop, pruning: 0.8}
    pruning 0.6: {order: paste_crop, pruning: 0.6}
    mixing 0.2: {order: paste_crop, pruning: 0.8, originals: 0.2}
    mixing 0.33: {order: paste_crop, pruning: 0.8, originals: 0.33}
    mixing 0.5: {order: paste_crop, pruning: 0.8, originals: 0.5}
    mixing linear: {order: paste_crop, pruning: 0.8, originals: linear}
    mixing reverse linear: {order: paste_crop, pruning: 0.8, originals: reverse_linear}
    mixing cos: {order: paste_crop, pruning: 0.8, originals: cos}
    edge smoothing: {order: paste_crop, pruning: 0.8, originals: cos, sigma_max: 4}
    original background: {order: paste_crop, pruning: 0.8, originals: cos, sigma_max: 4, background: original}
    all backgrounds: {order: paste_crop, pruning: 0.8, originals: cos, sigma_max: 4, background: all}
variants:
  vit-ti: {model: vit_tiny_patch16_224}
  vit-s: {model: vit_small_patch16_224}
