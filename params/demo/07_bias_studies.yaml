# Background, focus, centre and size, for the demo's two models. Cost: half a minute on two cores.
# Expected on the generated world: the plain model has a wide background gap, and the ForAug model a small one.
output_dir: outputs/demo
studies: [background, focus, centre_probe, size_probe]
focus_photos: 32
audit_changes: {steps: 16}
max_photos: 200
