# The demo's scenes: a generated world with exact masks, and the detector on four real photos.
# With other data, 150 photos go through the detector. Cost: under a minute on two cores; with other data, about five.
data: synthetic
output_dir: outputs/demo
preset: fast
show_detector: true
max_detections: 150
evidence_photos: 18
