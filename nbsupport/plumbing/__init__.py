"""What every folder needs and none owns: errors, checked settings, files, seeds, devices and processes."""
