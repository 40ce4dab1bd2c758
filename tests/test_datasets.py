import numpy as np
import pytest

from sparse_ad import datasets


@pytest.mark.parametrize("scene", [datasets.tori, datasets.twisted_tori, datasets.loops, datasets.two_cameras])
def test_scenes_are_aligned_and_follow_their_seed(scene):
    views, x = scene(30, seed=1)
    assert [len(view) for view in views] == [30, 30]
    assert x.shape == (30,)
    np.testing.assert_array_equal(views[1], scene(30, seed=1)[0][1])
    assert not np.array_equal(views[1], scene(30, seed=2)[0][1])


def test_score_is_one_for_an_ellipse_and_zero_for_another_angle():
    x, other = np.random.default_rng(0).random((2, 2000))
    ellipse = np.c_[3 * np.cos(2 * np.pi * x + 1), np.sin(2 * np.pi * x + 1)]
    assert datasets.circle_r2(ellipse, x) == pytest.approx(1)
    assert datasets.circle_r2(ellipse, other) < 0.01


def test_the_common_figure_is_the_weakest():
    (first, second), _ = datasets.two_cameras(200, size=16)
    parrot, dog = (half.var(axis=0).sum() for half in np.split(first, 2, axis=2))
    dog_again, rabbit = (half.var(axis=0).sum() for half in np.split(second, 2, axis=2))
    assert 2 * max(dog, dog_again) < min(parrot, rabbit)
