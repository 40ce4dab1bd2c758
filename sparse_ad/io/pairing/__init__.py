"""Pairs the frames or rows of sensors that start apart, run at different rates or drop some."""

from sparse_ad.io.pairing.streams import PairedStreams, find_offset, pair_streams

__all__ = ["PairedStreams", "find_offset", "pair_streams"]
