# A small CNN and a small ViT from scratch at 64 px, without and with ForAug, three seeds each.
# Cost: six runs a variant, of three to eleven minutes each, by the model and the CPU. Results: docs/results.md.
data: imagenette
output_dir: outputs/cpu
experiment: imagenette
recipe: small
steps: 3300
seeds: [0, 1, 2]
evaluate_every: 20
variants:
  cnn: {model: small_cnn}
  vit:
    model: small_vit
    model_arguments: {stem: true, depth: 3, global_pool: avg}
    recipe_changes: {learning_rate: 1.0e-3}
