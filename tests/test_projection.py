import json
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from sparse_ad import FrameProjection, FrameStream
from sparse_ad.io.frames import projection


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def dense_matrix(n_values, n_components, seed):
    """The projection as docs/cameras.md states it, written out."""
    random = np.random.RandomState(seed)
    gaussian = np.round(random.standard_normal((min(n_values, 4099), n_components)) * 1024) / 1024
    bits = np.unpackbits(np.frombuffer(random.bytes((n_values + 7) // 8), np.uint8))[:n_values]
    return np.where(bits, -1, 1)[:, None] * gaussian[np.arange(n_values) % 4099] / np.sqrt(n_components)


@pytest.mark.parametrize("shape", [(5, 7, 1), (40, 50, 3), (700, 600, 3)])
@pytest.mark.parametrize(("dtype", "compiled"), [("u1", False), ("u1", True), ("u2", False), ("f4", False)])
def test_equals_a_dense_matrix(shape, dtype, compiled, monkeypatch):
    if compiled:
        monkeypatch.setattr(projection, "_WORTH_COMPILING", 0)
    frames = noise(3, *shape)
    frames[0] = 255  # the largest sums
    expected = frames.reshape(3, -1) @ dense_matrix(frames[0].size, 4, seed=3)
    np.testing.assert_array_equal(FrameProjection(4, seed=3).transform(frames.astype(dtype)), expected.astype("f4"))


def test_saved_projections_give_the_numbers_of_the_first_release():
    """Models store only settings. If this fails, every saved model of an image stream is silently wrong."""
    frame = (np.arange(60 * 80 * 3) ** 2 % 251).astype(np.uint8).reshape(1, 60, 80, 3)
    plain = '{"n_components": 4, "seed": 7, "frame_shape": [60, 80, 3], "crop": null, "grey": false, "resize": null}'
    prepared = '{"n_components": 4, "seed": 7, "crop": [3, 5, 50, 40], "grey": true, "resize": [20, 15]}'
    rows = [FrameProjection(**json.loads(saved)).transform(frame)[0].tolist() for saved in (plain, prepared)]
    assert rows == [
        [13915.998046875, -805.6455078125, -2497.55859375, -1854.6796875],
        [-1075.830078125, 749.9736328125, 689.03125, -926.142578125],
    ]


def test_settings_survive_json():
    original = FrameProjection(8, 5, crop=(1, 2, 10, 12), grey=True, resize=(5, 4))
    rows = original.transform(frames := noise(4, 20, 20, 3))
    restored = FrameProjection(**json.loads(json.dumps(original.settings())))
    np.testing.assert_array_equal(restored.transform(frames), rows)


def test_distances_are_kept_even_between_thin_lines():
    lines = np.zeros((12, 256, 512), np.uint8)
    lines[np.arange(12), :, 16 * np.arange(12)] = 255
    ratios = pdist(FrameProjection(512).transform(lines)) / pdist(lines.reshape(12, -1))
    np.testing.assert_allclose(ratios, 1, atol=0.15)


def test_rows_do_not_depend_on_batches_threads_or_ranges(monkeypatch):
    frames = noise(300, 40, 50, 3)
    whole = FrameProjection().transform(frames, n_jobs=2)
    parts = [FrameProjection().transform(FrameStream(frames).part(*ends)) for ends in ((0, 7), (7, 300))]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    monkeypatch.setattr(projection, "BATCH", 1)
    np.testing.assert_array_equal(FrameProjection().transform(iter(frames), n_jobs=1), whole)


def test_an_iterator_may_reuse_its_buffer():
    frames, buffer = noise(5, 6, 6), np.empty((6, 6), np.uint8)
    refilled = (np.copyto(buffer, frame) or buffer for frame in frames)
    np.testing.assert_array_equal(FrameProjection().transform(refilled), FrameProjection().transform(frames))


def test_full_hd_needs_a_few_frames_of_memory():
    frame = noise(1080, 1920, 3)
    tracemalloc.start()
    rows = FrameProjection().transform((frame for _ in range(40)), n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.shape == (40, 64)
    assert peak < 12 * frame.nbytes


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_crop_grey_and_resize(dtype):
    frames = noise(2, 12, 16, 3).astype(dtype)
    rows = FrameProjection(None, crop=(2, 4, 8, 6), grey=True, resize=(4, 3)).transform(frames)
    grey = frames[:, 4:10, 2:10] @ [0.299, 0.587, 0.114]
    expected = grey.reshape(2, 3, 2, 4, 2).mean(axis=(2, 4)).reshape(2, 12)
    np.testing.assert_allclose(rows, expected, atol=1.5 if dtype == "u1" else 1e-4)


def test_offset_stride_and_count():
    frames = np.arange(20, dtype="u1").reshape(20, 1, 1)
    for source in frames, iter(frames):
        stream = FrameStream(source, offset=3, stride=4, n_frames=3)
        assert FrameProjection(None).transform(stream).ravel().tolist() == [3, 7, 11]


@pytest.mark.parametrize(
    ("frames", "settings", "message"),
    [
        ([np.ones((4, 4)), np.ones((4, 5))], {"resize": (2, 2)}, "frame 1 .* 5x4 pixels.* frame 0 has 4x4"),
        ([np.ones((4, 4)), np.full((4, 4), np.nan)], {}, "frame 1 .* NaN"),
        ([np.ones((4, 4), "u1"), np.ones((4, 4), "u2")], {}, "frame 1 .* uint16"),
        ([np.ones((4, 4)), None], {}, "frame 1 .* not an image"),
        ([np.ones((4, 4))], {"crop": (2, 2, 3, 1)}, "crop reaches outside"),
        ([np.ones((4, 4))], {"frame_shape": (2, 8, 1)}, "made for 8x2"),
        (iter([]), {}, "ended after 0 frames"),
        (np.ones((5, 9)), {}, r"frames need \(n, height, width\)"),
    ],
)
def test_bad_frames_are_named(frames, settings, message):
    with pytest.raises(ValueError, match=message):
        FrameProjection(**settings).transform(frames)
