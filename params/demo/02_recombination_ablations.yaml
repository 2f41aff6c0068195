# Every setting in pictures, and two arms of the study of the background. Cost: under a minute on two cores, since two
# of its three runs are those of 00_tour and 03_imagenet_training.
# Expected on the generated world: all are above 90% on untouched photos, and only background=all on any background.
data: synthetic
output_dir: outputs/demo
studies: []
own_studies:
  background:
    background=same: {background: same}
    background=all: {background: all}
steps: 407
swapped_photos: 200
evaluate_every: 100
