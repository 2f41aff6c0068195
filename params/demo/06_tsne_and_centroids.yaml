# Maps of the demo's LLB model and its backbone. Cost: half a minute on two cores.
data: synthetic-parts
output_dir: outputs/demo
patch_classes: 2
