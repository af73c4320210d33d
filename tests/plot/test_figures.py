import io

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

from rbmkit import RBM, ConvSpikeSlabRBM, RBMImputer, plot

NOT_MATHS = r"$\cost_{ in US$"


def mosaic(figure, at=0):
    return np.asarray(figure.axes[at].images[0].get_array())


def test_pictures_stand_in_reading_order_from_black_to_white():
    pictures = np.arange(24.0).reshape(4, 2, 3)
    drawn = mosaic(plot.images(pictures, n_columns=2))
    np.testing.assert_allclose(drawn[:2, 4:7, 0], pictures[1] / 23)
    np.testing.assert_allclose(drawn[3:5, :3, 2], pictures[2] / 23)
    flat = plot.images(torch.tensor(pictures).flatten(1), image_shape=(2, 3), n_columns=2)
    np.testing.assert_array_equal(mosaic(flat), drawn)


def test_colour_is_kept_and_a_missing_pixel_is_not_grey():
    colour = np.arange(12.0).reshape(1, 2, 2, 3)
    np.testing.assert_allclose(mosaic(plot.images(colour.reshape(1, 12))), colour[0] / 11)
    assert np.ptp(mosaic(plot.images([[0, 1, np.nan, 1]]))[1, 0]) > 0.3


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.ones((2, 7)), {}, "not square"),
        (np.ones((2, 7)), {"image_shape": (2, 3)}, "holds 6 values, but each row has 7"),
        (np.ones((2, 7)), {"image_shape": 7}, "must be .height, width"),
        (np.ones((0, 4)), {}, "at least one picture"),
    ],
)
def test_bad_pictures_are_named(array, options, message):
    with pytest.raises(ValueError, match=message):
        plot.images(array, **options)


def test_the_strongest_filter_comes_first_with_zero_as_grey():
    model = RBM.from_parameters([[0.1, 0, 0, 0], [0, 2, -2, 1]], np.zeros(4), np.zeros(2))
    np.testing.assert_allclose(mosaic(plot.filters(model, n=1))[..., 0], [[0.5, 1], [0, 0.75]])
    axes = plot.top_features(model, n=1, n_top=2).axes[0]
    assert axes.get_title() == "Unit 1"
    assert [label.get_text() for label in axes.get_yticklabels()] == ["x1", "x2"]
    assert "No epoch" in plot.learning_curves(model).axes[0].texts[0].get_text()


def test_a_convolutional_model_knows_its_pictures():
    images = np.random.default_rng(0).normal(size=(20, 5, 4, 3))
    model = ConvSpikeSlabRBM(1, filter_size=2, n_global=1, n_iter=1, random_state=0).fit(images)
    figure = plot.filters(model)
    assert [mosaic(figure, at).shape for at in (0, 1)] == [(2, 2, 3), (5, 4, 3)]
    beside = plot.samples(model, images[:1], samples=images[:1])
    expected = (images[0] - images[0].min()) / np.ptp(images[0])
    np.testing.assert_allclose(mosaic(beside, 1), expected, atol=1e-5)
    with pytest.raises(ValueError, match="Plot filters instead"):
        plot.top_features(model)


def test_long_discrete_rows_are_mapped_in_column_order():
    codes = np.random.default_rng(0).integers([3, 2] * 15, size=(40, 30))
    table = pd.DataFrame(np.array(list("abc"))[codes])
    model = RBM(2, n_iter=1, random_state=0).fit(table)
    np.testing.assert_array_equal(mosaic(plot.samples(model, table[:1], samples=table)), codes[:1])


@pytest.fixture(scope="module")
def fitted():
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {NOT_MATHS: generator.normal(size=60), "band": generator.choice(["$_$", "$^$", "b"], 60)}
    )
    return RBM(2, n_iter=2, random_state=0).fit(table, X_val=table), table


def test_every_figure_draws_names_as_text_and_stays_out_of_pyplot(fitted):
    model, table = fitted
    figures = [
        plot.learning_curves(model),
        plot.top_features(model),
        plot.sparsity(model, table),
        plot.likelihood(model, table),
        *(
            own(model, table, samples=table)
            for own in (plot.samples, plot.moments, plot.neighbours)
        ),
    ]
    assert [len(figure.axes) for figure in figures] == [3, 2, 2, 1, 2, 2, 1]
    for figure in figures:
        assert isinstance(figure, Figure)
        assert figure.canvas.manager is None
        figure.savefig(io.BytesIO(), dpi=30)  # Matplotlib would fail to parse the names here.
    assert figures[4].axes[0].get_title().replace(r"\$", "$") == NOT_MATHS


def test_the_wrong_model_is_named(fitted):
    with pytest.raises(ValueError, match="categorical columns"):
        plot.filters(fitted[0])
    with pytest.raises(TypeError, match="not for a RBMImputer"):
        plot.learning_curves(RBMImputer(RBM()))


def test_units_of_like_activity_are_not_drawn_as_hairlines():
    model = RBM.from_parameters(np.zeros((2, 4)), np.zeros(4), [0, 0.01])
    axes = plot.sparsity(model, np.eye(4)).axes[0]
    edges = axes.patches[0].get_data().edges
    assert edges[1] - edges[0] > np.ptp(axes.get_xlim()) / 40
