# The Places365 column of LLB's Table 1. Each backbone is fine-tuned first.
# Cost: 80 to 260 H100 hours a variant. Published top-1 of MAE-B: 57.84 alone, and 57.90 with LLB.
data: data/places365
output_dir: outputs/paper/places365
experiment: llb-places365
branch: {}  # the paper's
recipe: llb
alpha: validation  # as in the paper; held_out is fairer
seeds: [0, 1, 2, 3, 4]
head: finetune
# Ours: the recipe, one fine-tuning for all seeds, and starting SWAG from its ImageNet weights.
finetuning: {name: deit, epochs: 50, learning_rate: 1.0e-3, layer_decay: 0.75, repeats: 1, crop_fraction: 0.875}
variants:
  mae-b: {backbone: "mae:data/weights/mae_pretrain_vit_base.pth", preprocessing: {squash: true}}
  mae-l: {backbone: "mae:data/weights/mae_pretrain_vit_large.pth", preprocessing: {squash: true}}
  swag-b: {backbone: "torchvision:vit_b_16.IMAGENET1K_SWAG_E2E_V1"}
