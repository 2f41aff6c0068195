# The ImageNet and ReaL columns of LLB's Table 1, and its Table 5. Cost: 50 to 160 H100 hours a variant.
# Published top-1 of ViT-B IN21K: 84.40 alone, and 84.80 with LLB.
data: data/imagenet
output_dir: outputs/paper/imagenet
experiment: llb-imagenet
branch: {}  # the paper's
recipe: llb
alpha: validation  # as in the paper; held_out is fairer
seeds: [0, 1, 2, 3, 4]
variants:
  vit-b-in1k: {backbone: vit_base_patch16_224.augreg_in1k}  # ours: inferred from its accuracy
  vit-b-in21k: {backbone: vit_base_patch16_224.augreg_in21k_ft_in1k}
  vit-l-in21k: {backbone: vit_large_patch16_224.augreg_in21k_ft_in1k}
  mae-b: {backbone: "mae:data/weights/mae_finetuned_vit_base.pth"}
  mae-l: {backbone: "mae:data/weights/mae_finetuned_vit_large.pth"}
  swag-b: {backbone: "torchvision:vit_b_16.IMAGENET1K_SWAG_E2E_V1"}
