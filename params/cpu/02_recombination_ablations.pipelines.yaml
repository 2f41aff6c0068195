# Crop and flip, RandAugment, and Mixup with CutMix, each without and with ForAug: a small CNN, three seeds.
# Cost: 18 runs of about a minute on one core. Results: docs/results.md.
data: imagenette
output_dir: outputs/cpu
experiment: cnn
studies: [pipelines]
model: small_cnn
recipe: small
steps: 660  # a fifth of the other laptop presets; 20 epochs of 1,070 photos
seeds: [0, 1, 2]
evaluate_every: 20
