"""Plans to pixels on a GPU: packing in the loader's workers, two Triton kernels, and colour augmentation."""
