# A small branch on pretrained ViT-B, from cached tokens. Cost: a quarter of an hour on two cores. Results: docs/results.md.
# Imagenette's val split holds ImageNet training photos, which this backbone has seen. For a fair score, give --data a
# folder whose test split holds ImageNet validation photos, and set split to test here and in 06 and 08.
data: imagenette
output_dir: outputs/cpu
split: val
backbone: google/vit-base-patch16-224
branch: {objects: 256, blocks: 1, entry_blocks: 0}
max_photos: 500
cached_tokens: true
recipe: llb_small
recipe_changes: {learning_rate: 1.0e-3}
epochs: 12
evaluate_every: 4
