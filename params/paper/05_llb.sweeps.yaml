# LLB's Figure 7. Cost: some 70 H100 hours. Published: the second last block is the best tap.
data: data/imagenet
output_dir: outputs/paper/imagenet
experiment: llb-sweeps
branch: {}  # the paper's
recipe: llb
alpha: validation  # as in the paper; held_out is fairer
# Ours: the backbone, the single seed and the values, which the paper has only in plots.
backbone: vit_base_patch16_224.augreg_in21k_ft_in1k
sweeps: {tap: [8, 9, 10, 12], objects: [256, 512, 1024, 4096], blocks: [2, 4, 8]}
