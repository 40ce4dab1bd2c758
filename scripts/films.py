"""Saves frames as a video or a folder of JPEGs, for the other scripts and the tests."""

from pathlib import Path

import av
from PIL import Image


def write_video(path, frames, codec="libx264", pixel_format="yuv420p", size=None, times=None, **codec_options):
    """Encode RGB frames at 30 a second, scaled to ``size`` (width, height). ``times`` counts in frames."""
    with av.open(str(path), "w") as container:
        track = container.add_stream(codec, 30, options=codec_options)
        encoder = track.codec_context
        encoder.pix_fmt = pixel_format
        for index, image in enumerate(frames):
            if index == 0:
                encoder.width, encoder.height = size or image.shape[1::-1]
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = index if times is None else times[index]
            container.mux(track.encode(frame))
        container.mux(track.encode())
    return path


def write_images(folder, frames, name="{}.jpg", size=None):
    """Save one file a frame, numbered from 1."""
    Path(folder).mkdir(exist_ok=True)
    for number, frame in enumerate(frames, 1):
        image = Image.fromarray(frame)
        (image.resize(size, Image.Resampling.BILINEAR) if size else image).save(Path(folder) / name.format(number))
    return folder
