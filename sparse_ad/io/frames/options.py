"""What is done to each frame before it is projected."""

from dataclasses import dataclass

import numpy as np

_LUMA = np.array([299, 587, 114]) / 1000


@dataclass(frozen=True)
class FrameOptions:
    """How a frame is decoded, and then its crop, grey and resize, as `FrameProjection` describes them."""

    crop: tuple[int, int, int, int] | None = None
    grey: bool = False
    resize: tuple[int, int] | None = None
    as_shown: bool = True

    def __post_init__(self) -> None:
        if self.crop is not None and (len(self.crop) != 4 or min(self.crop[:2]) < 0 or min(self.crop[2:]) < 1):
            raise ValueError(f"crop must be left, top and a positive width and height, not {self.crop}")
        if self.resize is not None and (len(self.resize) != 2 or min(self.resize) < 1):
            raise ValueError(f"resize must be a positive width and height, not {self.resize}")

    def apply(self, frame: np.ndarray) -> np.ndarray:
        """Prepare one frame of shape (height, width, channels)."""
        if self.crop:
            left, top, width, height = self.crop
            if left + width > frame.shape[1] or top + height > frame.shape[0]:
                raise ValueError(f"the crop reaches outside its {frame.shape[1]}x{frame.shape[0]} pixels")
            frame = frame[top : top + height, left : left + width]
        if self.grey:
            frame = _grey(frame)
        return _resize(frame, self.resize) if self.resize else frame


def _grey(frame: np.ndarray) -> np.ndarray:
    from PIL import Image

    if frame.shape[2] <= 2:
        return frame[:, :, :1]
    if frame.shape[2] > 4:
        raise ValueError(f"it has {frame.shape[2]} channels, and grey needs a colour image")
    if frame.dtype == np.uint8:
        return np.asarray(Image.fromarray(frame).convert("L"))[:, :, None]
    return (frame[:, :, :3] @ _LUMA)[:, :, None]


def _resize(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    from PIL import Image

    if frame.dtype != np.uint8:
        frame = frame.astype("f4")
    # Pillow takes 8-bit colour whole, which is quicker; anything else goes one channel at a time.
    planes = [frame] if frame.dtype == np.uint8 and frame.shape[2] == 3 else np.moveaxis(frame, 2, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BOX)) for plane in planes])
