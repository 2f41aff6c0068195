# All four biases of the twelve small models. Cost: five minutes for both variants, on two cores.
# Results: docs/results.md.
output_dir: outputs/cpu
experiment: imagenette
focus_photos: 100
audit_changes: {steps: 16}
variants:
  cnn:
  vit:
