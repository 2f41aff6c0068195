# ForAug's data set statistics, and the scenes that all its other presets read.
# Cost: 3,560 H100 hours for imagenet (250 with the preset lama), and some 300 for tiny.
# Published: those hours for ImageNet, where 1,274,557 of 1,281,167 training photos get a cut-out.
# With the released ForNet files, add to the imagenet variant:  fornet: data/fornet
preset: paper
evidence_model: resnet50.a1_in1k  # ours: the paper does not measure what is left
variants:
  imagenet: {data: data/imagenet, output_dir: outputs/paper/imagenet}
  tiny: {data: data/tiny-imagenet-200, output_dir: outputs/paper/tiny-imagenet-200}  # ours: segmented at 64 px
