"""Saves frames as a video or a folder of JPEGs, for the other scripts and the tests."""

from fractions import Fraction
from pathlib import Path

import av
from PIL import Image


def write_video(
    path, frames, codec="libx264", pixel_format="yuv420p", size=None, times=None, rate=30, turn=None, **codec_options
):
    """Encode RGB frames at ``rate`` a second, scaled to ``size`` (width, height). ``times`` counts in frames.

    ``turn`` tags the video: degrees anticlockwise, and whether to mirror it then from left to right.
    """
    with av.open(str(path), "w") as container:
        track = container.add_stream(codec, Fraction(str(rate)), options=codec_options)
        if turn:
            track.set_display_rotation(turn[0], hflip=turn[1])
        encoder = track.codec_context
        encoder.pix_fmt = pixel_format
        for index, image in enumerate(frames):
            if index == 0:
                encoder.width, encoder.height = size or image.shape[1::-1]
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = index if times is None else int(times[index])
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
