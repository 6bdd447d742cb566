"""The presets build what they describe."""

import pytest

from sknest import NestNetClassifier, NestNetRegressor, presets
from sknest.datasets import make_spiral

X, y = make_spiral(600, random_state=0)


@pytest.mark.parametrize(
    ("width", "height", "count"),
    [(20, 1, 1362), (20, 2, 1372), (35, 1, 3957), (35, 2, 3967), (50, 1, 7902), (50, 2, 7912)],
)
def test_the_paper_preset_has_the_papers_parameter_counts(width, height, count):
    params = presets.paper(hidden_layer_sizes=(width,) * 4, height=height, max_iter=1)
    assert NestNetClassifier(**params).fit(X, y).n_parameters_ == count


@pytest.mark.parametrize("kind", [NestNetClassifier, NestNetRegressor])
def test_the_paper_preset_trains_one_member_on_all_rows(kind):
    model = kind(**presets.paper(max_iter=1)).fit(X, y)
    assert len(model.nets_) == 1
    assert model.validation_loss_curve_ is None


def test_the_paper_preset_separates_a_short_spiral():
    params = presets.paper(max_iter=30, batch_size=128, random_state=0)
    model = NestNetClassifier(**params).fit(*make_spiral(4000, half_turns=4, random_state=0))
    assert model.score(*make_spiral(1000, half_turns=4, random_state=1)) > 0.95


@pytest.mark.parametrize("name", presets.__all__)
def test_overrides_reach_the_fitted_model_and_leave_the_preset_as_it_was(name):
    preset = getattr(presets, name)
    original = dict(preset())
    params = preset(n_estimators=3, max_iter=1, random_state=0)
    model = NestNetRegressor(**params).fit(X[:60], X[:60].sum(axis=1))
    assert (model.n_estimators_, model.n_iter_) == (3, 1)

    preset().clear()
    assert preset() == original


@pytest.mark.parametrize("preset", [presets.paper, presets.function_fitting])
def test_height_1_drops_the_presets_activation_settings_but_not_the_callers(preset):
    params = preset(height=1, activation_sharing="neuron")
    activation_params = {key: params[key] for key in params if key.startswith("activation_")}
    assert activation_params == {"activation_sharing": "neuron"}
