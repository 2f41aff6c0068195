# ForAug added to three augmentation pipelines on ImageNet. Cost: some 250 H100 hours for ViT-S, and 950 for ViT-B.
# Published top-1 of ViT-S, without and with ForAug: 71.9 and 75.7 with "Basic", 76.3 and 78.0 with RandAugment, and
# 79.8 and 79.8 with Mixup and CutMix. These are from the authors' draft of February 2026, not from the final text.
data: data/imagenet
output_dir: outputs/paper/imagenet
experiment: imagenet
studies: [pipelines]
# Ours, and a guess: we know neither what "Basic" holds nor the optimiser. We take DeiT's recipe with only its crop and
# flip, to which the other arms add its RandAugment, or its Mixup and CutMix.
recipe: deit
renderer: hybrid  # colour on the GPU, so that fewer cores can feed it
seeds: [0, 1, 2]
recombination: {misses: drop}
variants:
  vit-s: {model: vit_small_patch16_224}
  vit-b: {model: vit_base_patch16_224}
