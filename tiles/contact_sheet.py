"""Contact sheets: a grid of chips in one image, with their footprints outlined."""

import cv2
import numpy as np

_GAP = 2
YELLOW = (255, 235, 0)


def render_contact_sheet(chips: np.ndarray, columns: int = 12, outlines: bool = True) -> np.ndarray:
    """Return an RGB image of `chips` (n, size, size, 4), with `columns` chips per row."""
    step = chips.shape[1] + _GAP
    rows = -(-len(chips) // columns)
    sheet = np.full((rows * step - _GAP, min(columns, len(chips)) * step - _GAP, 3), 255, np.uint8)
    for index, chip in enumerate(chips):
        top, left = (step * grid_index for grid_index in divmod(index, columns))
        tile = sheet[top : top + step - _GAP, left : left + step - _GAP]
        tile[:] = chip[..., :3]
        if outlines:
            mask = (chip[..., 3] > 127).view(np.uint8)
            tile[mask > cv2.erode(mask, np.ones((3, 3), np.uint8))] = YELLOW
    return sheet


def stack_images(images: list[np.ndarray]) -> np.ndarray:
    """Stack `images` vertically, padded with white."""
    width = max(image.shape[1] for image in images)
    paddings = [((0, 2 * _GAP), (0, width - image.shape[1]), (0, 0)) for image in images]
    return np.vstack(
        [
            np.pad(p, padding, constant_values=255)
            for p, padding in zip(images, paddings, strict=True)
        ]
    )


def encode_jpeg(image: np.ndarray) -> bytes:
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])
    return jpeg.tobytes()
