"""Lasting change through a series of images of one place."""
