"""Versions of the algorithms whose results are cached, and each result type's dependencies.

Increment a version whenever that algorithm's output changes. This invalidates the results that
depend on it, and no others.
"""

FRAMING = 1  # tiles.framing and tiles.warp
CUTTING = 3  # the rest of chip extraction, including alignment
RENDERING = 4  # roofcl.rendering and data.synthetic
AUGMENTATIONS = 1
NETWORK = 4  # the encoder's input, and the layers
LOOP = 2  # the optimiser, the schedule and the samplers
SYNTHETIC_PRETRAINING = 4
PRETRAINING = 3
FINETUNING = 4
CLASSIFYING = 4  # from logits to the columns of a prediction

_TRAINING = FRAMING, RENDERING, AUGMENTATIONS, NETWORK, LOOP

CHIPS = FRAMING, CUTTING
INITIAL_WEIGHTS = *_TRAINING, SYNTHETIC_PRETRAINING
ENCODER = *_TRAINING, PRETRAINING
MODEL = *_TRAINING, FINETUNING, CLASSIFYING
PREDICTIONS = *CHIPS, NETWORK, CLASSIFYING
