from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

from sparse_ad import AlternatingDiffusion, datasets, plot
from sparse_ad.report import write_report

VIEWS, X = datasets.tori(300)


@pytest.fixture(scope="module")
def model():
    return AlternatingDiffusion(3).fit(VIEWS)


def new_axes(count=1):
    return Figure().subplots(1, count)


def test_hidden_points_are_not_drawn_but_a_lone_one_is():
    points = np.random.default_rng(0).random((200_000, 2))
    points[123] = 2, 2
    (drawn,) = plot.embedding(points, points[:, 0], ax=new_axes()).collections
    assert 5_000 < len(drawn.get_offsets()) < 15_000
    assert drawn.get_offsets().max() == 2
    np.testing.assert_array_equal(drawn.get_array(), drawn.get_offsets()[:, 0])


def test_categories_get_a_legend_of_plain_text(model):
    ax = plot.embedding(model, np.where(X < 0.5, r"$\nonsense$", "_b"), components=(2, 0), ax=new_axes())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\nonsense$", "_b"]
    assert ax.get_xlabel() == "coordinate 3"


def test_propagation_is_drawn_in_each_view(model):
    views = [np.c_[X, X], sparse.csr_array(VIEWS[1])]
    for ax in plot.propagation(model, views, row=5, n_steps=1, axes=new_axes(2)):
        np.testing.assert_array_equal(ax.collections[0].get_array(), np.sort(model.propagate([5], 1)[0]))


def test_each_inset_shows_the_frame_of_the_sample_that_it_points_at():
    points = np.c_[np.cos(np.arange(100)), np.sin(np.arange(100))]
    frames = np.broadcast_to(np.arange(100, dtype="u1")[:, None, None], (100, 4, 4))
    insets = plot.frames(points, frames, ax=new_axes()).artists
    assert len({tuple(inset.xy) for inset in insets}) == 8
    for inset in insets:
        np.testing.assert_array_equal(inset.xy, points[inset.offsetbox.get_data()[0, 0, 0]])


def test_change_map_takes_any_bands_and_no_data():
    scores = np.random.default_rng(0).random((9, 8))
    scores[0, 0] = np.nan
    axes = plot.change_map(scores, scores, np.ones((9, 8, 7)), mask=scores > 0.5, axes=new_axes(3))
    axes[0].figure.draw_without_rendering()
    assert axes[2].images[0].get_array().mask.sum() == 1


def test_the_report_stands_alone_and_keeps_names_as_text(model, tmp_path):
    name = '"><script>$\\x$.csv'
    write_report(tmp_path / "r.html", model, VIEWS, names=[name, "b"], warnings=["<b>careful"])
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed((tmp_path / "r.html").read_text())
    assert not {"script", "b"} & {tag for tag, _ in tags}
    links = [attributes[key] for _, attributes in tags for key in ("src", "href") if key in attributes]
    assert len(links) >= 3
    assert all(link.startswith("data:") for link in links)
    assert all(
        text in "".join(texts)
        for text in (name, "<b>careful", "n_neighbors", *model.summary().splitlines(), *model.timings_)
    )


@pytest.mark.parametrize("shape", [(4, 4), (3, 12), (12, 3)])
@pytest.mark.parametrize("size", [(9, 4), (4, 6)])
def test_insets_cover_no_sample_and_no_other_inset(shape, size):
    points = np.random.default_rng(0).random((500, 2))
    ax = Figure(size, layout="constrained").add_subplot()
    plot.frames(
        points, np.zeros((500, *shape), "u1"), color=points[:, 0], label="x", ax=ax
    ).figure.draw_without_rendering()
    boxes = [inset.offsetbox.get_window_extent() for inset in ax.artists]
    assert not any(box.count_contains(ax.transData.transform(points)) for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_timeline_of_many_rows_keeps_a_spike():
    coordinates = np.zeros((300_000, 2))
    coordinates[123_457, 1] = 1
    _, spiky = plot.timeline(coordinates, ax=new_axes()).lines
    assert len(spiky.get_xdata()) <= 2000
    assert abs(spiky.get_xdata()[np.argmax(spiky.get_ydata())] - 123_457) < 300


@pytest.mark.parametrize("is_ordered", [True, False])
def test_the_report_names_drivers_and_a_colour_and_shows_time_only_if_rows_are_ordered(is_ordered, tmp_path):
    order = np.argsort(X) if is_ordered else np.arange(len(X))
    views = [pd.DataFrame(view[order], columns=["<east>", "north", "up"]) for view in VIEWS]
    color, names = pd.Series(np.where(X[order] < 0.5, "a", None), name="<side>"), ["a/v.h5:x/y", "b/v.h5:x/y"]
    write_report(tmp_path / "r.html", AlternatingDiffusion().fit(views), views, names=names, color=color)
    page = (tmp_path / "r.html").read_text()
    assert "<td>b/v.h5:x/y</td><td>&lt;east&gt;</td>" in page
    assert "<td>up</td>" not in page
    assert "coloured by &lt;side&gt;" in page
    assert ("against the row" in page) == is_ordered
