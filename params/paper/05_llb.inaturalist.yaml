# The iNaturalist 2018 column of LLB's Table 1. Each backbone is fine-tuned first.
# Cost: 25 to 70 H100 hours a variant. Published top-1 of MAE-B: 74.20 alone, and 74.32 with LLB.
data: data/inaturalist
output_dir: outputs/paper/inaturalist
experiment: llb-inaturalist
branch: {}  # the paper's
recipe: llb
alpha: validation  # as in the paper; held_out is fairer
seeds: [0, 1, 2, 3, 4]
head: finetune
# Ours: the recipe, one fine-tuning for all seeds, and starting SWAG from its ImageNet weights.
finetuning: {name: deit, epochs: 100, learning_rate: 1.0e-3, layer_decay: 0.75, repeats: 1, crop_fraction: 0.875}
variants:
  mae-b: {backbone: "mae:data/weights/mae_pretrain_vit_base.pth"}
  mae-l: {backbone: "mae:data/weights/mae_pretrain_vit_large.pth"}
  swag-b: {backbone: "torchvision:vit_b_16.IMAGENET1K_SWAG_E2E_V1"}
