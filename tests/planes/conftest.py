import numpy as np
import pytest

import roofcl
from roofcl.inference.classifier import Classifier
from roofcl.models.model_file import read_info
from roofcl.scene import predictor
from tests.factories import SIZE


@pytest.fixture
def model_with_decoder(tiled, tiny_pretrained_weights):
    """Return a model whose decoder is almost untrained, so that its slopes are the worst case."""
    return roofcl.finetune(labels="truth", epochs=1, device="cpu").model


@pytest.fixture
def predict_with_mock(model_with_decoder, monkeypatch):
    """Return a `predict` function whose mock network assigns one given shape to every roof.

    A gable's ridge runs along the chip, and a hip rises from each of its sides. Panels cover the
    chip's lower half, and its right quarter is occluded.
    """
    info = read_info(model_with_decoder)
    y, x = (np.indices((SIZE // 6,) * 2) + 0.5) / (SIZE // 6) - 0.5

    def predict(shape, *inputs, **options):
        def forward(chips):
            if not chips.has_frames:  # a test-time augmentation, which contributes zeros
                return (
                    np.zeros((len(chips), len(info.outputs))),
                    None,
                    np.zeros((len(chips), 12, *x.shape)),
                )
            length, width = np.linalg.norm(chips.frames[:, :, :2], axis=1).T[..., None, None]
            is_hip = (0.5 - abs(x)) * length < (0.5 - abs(y)) * width
            codes = np.where(
                is_hip & (shape == "hipped"), np.where(x > 0, 2, 6), np.where(y > 0, 4, 8)
            )
            logits = 30.0 * (np.array(info.outputs) == shape) * np.ones((len(chips), 1))
            slopes = 0.99 * (codes[:, None] == np.arange(12)[:, None, None]) + 0.001
            slopes[:, 10], slopes[:, 11] = x < 0.25, y > 0
            return logits, np.ones((len(chips), 3), np.float32), slopes.astype(np.float32)

        monkeypatch.setattr(predictor, "load_classifier", lambda *_: Classifier(info, forward))
        return roofcl.predict(
            *inputs, model=model_with_decoder, align=False, workdir="none", **options
        )

    return predict
