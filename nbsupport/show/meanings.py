"""What the measures mean, for a reader who knows neither paper."""

from fnmatch import fnmatchcase

# A measure's name, or a pattern for it -> its title and its meaning. The first that fits is taken.
_MEANINGS = {
    "accuracy_untouched": (
        "Accuracy on untouched photos",
        "The usual score, on the stored copies of the photos whose object was found.",
    ),
    "accuracy_same": (
        "Accuracy on the same class's backgrounds",
        "Each object is pasted on the background of a photo of its own class.",
    ),
    "accuracy_all": (
        "Accuracy on any background",
        "Each object is pasted on the background of any photo, so only the object tells the class.",
    ),
    "background_gap": (
        "Background gap",
        "The first of these two accuracies minus the second. 0 is best. It can show a shortcut only if, in the "
        "audited photos, the background goes with the class.",
    ),
    "worst_group": ("Worst group", "The accuracy in the group of photos on which the model does worst."),
    "*focus_*": (
        "Focus on the object",
        "How much of the evidence for an answer lies on the object, over the object's share of the picture. At 1 the "
        "model looks everywhere alike, and higher is better. Compare models under one method, not the methods.",
    ),
    "centre_bias": (
        "Centre bias",
        "The share of its accuracy that the model loses when a small object moves from the centre to its worst side "
        "and corner. 0 is best.",
    ),
    "centre_bias_null": ("Centre bias by chance", "What that measure gives on average for a model without any bias."),
    "centre_bias_p": ("Test of the centre bias", "At 0.05 or less, the centre bias is more than chance gives."),
    "accuracy_cell_4": ("Accuracy on a small object in the centre", "The centre bias is a share of this."),
    "size_bias": ("Size bias", "The share of its accuracy that the model loses on the smallest objects. 0 is best."),
    "centre_probe_bias": (
        "Certainty lost off the centre",
        "Each object is shown alone on grey, in the centre and in eight places around it. This is how much less sure "
        "of the right class the model is in those places: 0 is no bias, and 0.69 is half as sure.",
    ),
    "centre_probe_gap": (
        "Accuracy lost off the centre",
        "The accuracy on an object in the centre of a grey picture, minus that in the places around it. 0 is no bias.",
    ),
    "accuracy_centre_probe_4": (
        "Accuracy on grey, in the centre",
        "Where this is low, the model has little to lose, and a small loss off the centre says little.",
    ),
    "size_probe_bias": (
        "Certainty lost at half the size",
        "Each object is shown alone on grey, large and half as long. This is how much less sure of the right class the "
        "model is of the small one: 0 is no bias, and 0.69 is half as sure.",
    ),
    "size_probe_gap": (
        "Accuracy lost at half the size",
        "The accuracy on a large object on grey, minus that on one half as long. 0 is no bias.",
    ),
    "accuracy_size_probe_0.7": (
        "Accuracy on grey, on a large object",
        "Where this is low, the model has little to lose, and a small loss at half the size says little.",
    ),
    "size_probe_peak": (
        "Need for one middling size",
        "How much surer of the right class the model is at a middling size than at half and at twice that size, on "
        "average. 0 is no preference, and 0.69 is twice as sure.",
    ),
    "imagenet9_gap*": ("ImageNet-9 gap", "The accuracy lost on that benchmark's photos with random backgrounds."),
    "counteranimal_gap*": ("CounterAnimal gap", "The accuracy lost on real photos of animals in unusual places."),
    "imagenet9_*": ("ImageNet-9 accuracy", "The accuracy on one part of that benchmark."),
    "counteranimal_*": ("CounterAnimal accuracy", "The accuracy on one part of that benchmark."),
    "drop_*": ("Drop under a condition", "The accuracy on any background, minus that under this condition."),
    "accuracy_*": ("Accuracy under a condition", "The accuracy on objects that were pasted under this condition."),
}


def meaning(measure: str) -> tuple[str, str]:
    """Returns a measure's title and what it means. One without an entry has only its name."""
    fitting = (words for pattern, words in _MEANINGS.items() if fnmatchcase(measure, pattern))
    return next(fitting, (measure.replace("_", " ").capitalize(), ""))
