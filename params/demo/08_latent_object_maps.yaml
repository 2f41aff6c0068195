# The latent objects of the demo's LLB model. Cost: under half a minute on two cores.
data: synthetic-parts
output_dir: outputs/demo
galleries: 4
