"""Diffusion maps for changing data: snapshots of the same samples, each with its own features."""
