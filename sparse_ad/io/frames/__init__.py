"""Streams of images, and their random projection to a table with one row a frame."""

from sparse_ad.io.frames.projection import FrameProjection
from sparse_ad.io.frames.stream import FrameStream, check_aligned

__all__ = ["FrameProjection", "FrameStream", "check_aligned"]
