# A new head on a pretrained ResNet-18, with and without ForAug, on 120 training and 120 validation photos.
# Expected on the generated world: the plain model takes a shortcut. Cost: a minute on two cores; with other data, four.
data: synthetic
output_dir: outputs/demo/shortcuts
model: resnet18.a1_in1k
size: 96
max_photos: 120
