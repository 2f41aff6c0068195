# The scenes that the other laptop presets read. Cost: 40 to 70 minutes on two cores; with -p masks DIR, two minutes.
data: imagenette
output_dir: outputs/cpu
preset: careful
max_detections: 1700
