# A small ViT on generated look-alikes, with an LLB branch and two controls. Cost: under a minute on two cores.
data: synthetic-parts
output_dir: outputs/demo
backbone_steps: 190
branch: {objects: 32, blocks: 1, entry_blocks: 0}
ablations: [no_disconnection, second_head]
recipe_changes: {batch_size: 32, learning_rate: 3.0e-3}
steps: 600
cached_tokens: true  # the foraug arm needs false
evaluate_every: 3
