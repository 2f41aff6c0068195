# ForAug against a planted shortcut, and both ideas on real photos. Cost: about a minute on two cores.
# On the generated world, 03_imagenet_training reuses these two runs.
data: synthetic
output_dir: outputs/demo
steps: 407
