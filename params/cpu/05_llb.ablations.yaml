# LLB's ablations on the small ViTs of 03_imagenet_training, which are far from the ceiling.
# Cost: ten minutes on one core. Results: docs/results.md.
data: imagenette
output_dir: outputs/cpu
experiment: llb-ablations
backbone_experiment: imagenette-vit
arms: [plain, foraug]
branch: {objects: 64, blocks: 2}
ablations: [no_disconnection, no_diversity, with_positions]
alpha: 0.8  # the authors' example; these backbones have seen every photo that could be held out
steps: 400
evaluate_every: 5
