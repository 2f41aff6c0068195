"""Labelled photos in the layouts people have, class names, and the one image reader."""

from nbsupport.photos.builtin import locate_data, sample_photos
from nbsupport.photos.layouts import open_photos, open_test_photos
from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import NotCovered

__all__ = ["NotCovered", "class_name", "locate_data", "open_photos", "open_test_photos", "sample_photos"]
