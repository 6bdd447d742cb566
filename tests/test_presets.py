"""The presets build what they describe."""

import pytest

from sknest import NestNetClassifier, NestNetRegressor, presets
from sknest.datasets import make_spiral

X, y = make_spiral(600, random_state=0)


@pytest.mark.parametrize(("width", "count"), [(20, 1372), (35, 3967), (50, 7912)])
@pytest.mark.parametrize("height", [1, 2])
def test_the_paper_preset_has_the_papers_parameter_counts(width, count, height):
    params = presets.paper(hidden_layer_sizes=(width,) * 4, height=height, max_iter=1)
    assert NestNetClassifier(**params).fit(X, y).n_parameters_ == count - 10 * (height == 1)


@pytest.mark.parametrize("kind", [NestNetClassifier, NestNetRegressor])
def test_the_paper_preset_trains_one_member_on_all_rows(kind):
    model = kind(**presets.paper(max_iter=1)).fit(X, y)
    assert len(model.nets_) == 1
    assert model.validation_loss_curve_ is None


def test_the_paper_preset_separates_a_short_spiral():
    params = presets.paper(max_iter=30, batch_size=128, random_state=0)
    model = NestNetClassifier(**params).fit(*make_spiral(4000, half_turns=4, random_state=0))
    assert model.score(*make_spiral(1000, half_turns=4, random_state=1)) > 0.95


def test_overrides_do_not_outlast_the_call():
    assert presets.paper(height=3, verbose=1) == presets.paper() | {"height": 3, "verbose": 1}
    assert presets.paper()["height"] == 2
