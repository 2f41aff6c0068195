# A small CNN with and without ForAug. Cost: a minute on two cores, or seconds if 00_tour has trained the same two.
# Expected on the generated world: both above 90% on the validation photos, and only ForAug on swapped backgrounds.
data: synthetic
output_dir: outputs/demo
model: small_cnn
recipe: small
steps: 407
seeds: [0]
evaluate_every: 2
