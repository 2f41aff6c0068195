# The twelve small models, fine-tuned on five kinds of flowers. Cost: five minutes for both variants, on two cores.
# Results: docs/results.md.
data: data/flower-photos  # TensorFlow's flower_photos, or any folder of class folders
output_dir: outputs/cpu
experiment: flowers
steps: 270
recipe_changes: {learning_rate: 1.0e-3}
seeds: [0, 1, 2]
evaluate_every: 10
variants:
  cnn: {pretraining: imagenette-cnn}
  vit: {pretraining: imagenette-vit}
