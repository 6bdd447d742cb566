"""`save` and `load`: what a file keeps, and which files are refused."""

import copy
import json
import os
import pickle
import stat
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import sklearn
import torch
from numpy.testing import assert_array_equal
from safetensors import safe_open
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from skorch.callbacks import EpochTimer

from sknest import ConstructiveApproximator, NestNetClassifier, NestNetRegressor, load, save
from sknest._io import codec
from sknest._io.model_file import checksum

TINY = {"hidden_layer_sizes": 4, "max_iter": 1, "n_estimators": 1, "random_state": 0}
X = np.random.default_rng(0).normal(size=(40, 2))
LOAD_WITHOUT_TORCH = """
import sys, sknest

for path in sys.argv[1:]:
    sknest.load(path)
assert "torch" not in sys.modules
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def reloaded(model, path):
    save(model, path)
    return load(path)


def rewrite(path, changes):
    """Change a file's metadata and mend its checksum, as a faulty writer would."""
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() | changes
    tensors = safetensors.numpy.load(path.read_bytes())
    metadata["sha256"] = checksum(metadata, tensors)
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


class TestRoundTrip:
    def test_predictions_and_parameters_are_the_same(self, fitted, path):
        model, X = fitted
        loaded = reloaded(model, path)
        assert type(loaded) is type(model)
        assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
        assert repr(loaded.get_params()) == repr(model.get_params())

    @pytest.mark.parametrize(
        "params",
        [
            {"height": 1, "engine": "torch"},
            {"height": 3, "activation_init": "grid", "activation_sharing": "neuron"},
            {"solver": "radam", "batch_norm": True, "loss": "quantile", "n_estimators": 2},
            {"hidden_layer_sizes": (), "scaling": None, "feature_channels": 0},
        ],
        ids=str,
    )
    def test_training_goes_on_as_if_never_saved(self, params, table, path):
        model = NestNetRegressor(**TINY | params).partial_fit(*table)
        loaded = reloaded(model, path).partial_fit(*table)
        assert_array_equal(loaded.predict(table[0]), model.partial_fit(*table).predict(table[0]))
        assert loaded.loss_curve_ == model.loss_curve_

    def test_a_full_batch_model_of_two_targets_keeps_its_precision(self, path):
        model = NestNetRegressor(**TINY, solver="lbfgs").fit(X, X**2)
        assert_array_equal(reloaded(model, path).predict(X), model.predict(X))

    @pytest.mark.parametrize(
        "labels",
        [
            np.array(["é", "no"]),
            np.array(["a", "$b"], dtype=object),
            np.array([True, False]),
            np.array([-3, 7], dtype=np.int8),
            np.array([1, 2**63 + 1], dtype=np.uint64),
            np.array([1.0, 4.0], dtype=np.float32),
            np.array(["2020-01-01", "2021-06-01"], dtype="M8[ns]"),
            np.array([[True, False], [True, True]]),
        ],
        ids=lambda labels: f"{labels.dtype}{labels.ndim}",
    )
    def test_labels_keep_their_type(self, labels, path):
        model = NestNetClassifier(**TINY).fit(X, labels[np.arange(40) % 2])
        loaded = reloaded(model, path)
        assert_array_equal(loaded.classes_, model.classes_, strict=True)
        assert_array_equal(loaded.predict(X), model.predict(X), strict=True)

    def test_categories_keep_their_type(self, path):
        cells = np.array([["1", 2, 2.5, True, None, np.inf, 10**30] * 6], dtype=object).T
        model = NestNetRegressor(**TINY).fit(cells, np.arange(42))
        assert repr(reloaded(model, path).categories_) == repr(model.categories_)

    @pytest.mark.parametrize(
        "params",
        [
            {"hidden_layer_sizes": (4, np.int32(2)), "activation_layer_sizes": [3]},
            {"hidden_layer_sizes": np.array([4, 2]), "categorical_features": range(2)},
            {"class_weight": {1: 2.0, np.int64(2): 1, None: np.inf, (1, b"x"): 3}},
            {"class_weight": {"$tuple": 1}, "categorical_features": {"size"}},
            {"dropout": np.float32(0.1), "batch_norm": np.True_, "solver": np.str_("radam")},
            {"weight_decay": Fraction(1, 3), "categorical_features": np.array(["size"])},
            {"device": torch.device("cuda:1")},
        ],
        ids=str,
    )
    def test_parameters_keep_their_type(self, params, classifier, path):
        loaded = reloaded(copy.deepcopy(classifier[0]).set_params(**params), path)
        assert repr({name: getattr(loaded, name) for name in params}) == repr(params)

    def test_a_pandas_index_comes_back_as_an_array(self, regressor, path):
        model = copy.deepcopy(regressor[0]).set_params(categorical_features=pd.Index(["code"]))
        assert reloaded(model, path).categorical_features.tolist() == ["code"]

    def test_a_random_state_goes_on_with_the_same_draws(self, regressor, path):
        generator = np.random.RandomState(3)
        generator.normal()  # Leaves a second normal draw in the cache.
        loaded = reloaded(copy.deepcopy(regressor[0]).set_params(random_state=generator), path)
        assert_array_equal(loaded.random_state.normal(size=700), generator.normal(size=700))

    def test_metadata_requests_are_kept(self, regressor, path):
        with sklearn.config_context(enable_metadata_routing=True):
            model = copy.deepcopy(regressor[0]).set_fit_request(sample_weight=True)
        assert reloaded(model, path).get_metadata_routing().fit.requests["sample_weight"] is True

    def test_the_size_does_not_grow_with_the_rows(self, path):
        sizes = []
        for n_copies in 10, 300:
            rows = np.tile(X, (n_copies, 1))
            save(NestNetRegressor(**TINY).fit(rows, rows[:, 0]), path)
            sizes.append(path.stat().st_size)
        # Less than a byte for each further row that was held out. The intervals may differ in the
        # number of features that they read, and each takes a few hundred bytes.
        assert abs(sizes[1] - sizes[0]) < 2300

    def test_an_exact_estimator_loads_without_torch(self, constructive, smooth, tmp_path):
        for name, (model, _) in {"a": constructive, "b": smooth}.items():
            save(model, tmp_path / name)
        command = [sys.executable, "-c", LOAD_WITHOUT_TORCH, tmp_path / "a", tmp_path / "b"]
        subprocess.run(command, check=True)


class TestSaving:
    def test_a_callback_is_dropped_by_name(self, regressor, path):
        model = copy.deepcopy(regressor[0]).set_params(skorch_callbacks=[EpochTimer()])
        with pytest.warns(UserWarning, match="'skorch_callbacks' is not saved"):
            assert reloaded(model, path).skorch_callbacks is None
        assert model.skorch_callbacks

    def test_a_modulus_is_dropped_by_name_and_its_certificate_stays(self, path):
        model = ConstructiveApproximator(n=3, modulus=np.sqrt, bounds=[(0, 1)])
        with pytest.warns(UserWarning, match="'modulus' is not saved"):
            loaded = reloaded(model.fit_function(np.sqrt), path)
        assert (loaded.certified_, loaded.error_bound_) == (True, model.error_bound_)

    def test_a_users_attribute_is_dropped_by_name(self, regressor, path):
        model = copy.deepcopy(regressor[0])
        model.note = "for March"
        with pytest.warns(UserWarning, match="'note' is not saved"):
            save(model, path)

    def test_only_fitted_sknest_estimators_are_taken(self, regressor, path):
        with pytest.raises(NotFittedError):
            save(NestNetRegressor(), path)
        subclass = type("NestNetRegressor", (NestNetRegressor,), {})
        for other in make_pipeline(regressor[0]), subclass():
            with pytest.raises(TypeError, match="Pickle a subclass or a pipeline"):
                save(other, path)
        assert not path.exists()

    def test_a_failed_write_leaves_the_old_file_and_no_other(self, regressor, path, monkeypatch):
        def full(descriptor):
            raise OSError("No space left on device")

        path.write_bytes(b"old")
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            save(regressor[0], path)
        assert [(p, p.read_bytes()) for p in path.parent.iterdir()] == [(path, b"old")]

    def test_a_read_only_file_under_the_rules_of_windows_leaves_no_other(
        self, regressor, path, monkeypatch
    ):
        def refusing_read_only_files(operation):
            def refuse(*paths):
                if not os.stat(paths[-1]).st_mode & stat.S_IWUSR:
                    raise PermissionError("Access is denied")
                operation(*paths)

            return refuse

        path.write_bytes(b"old")
        path.chmod(0o444)
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", refusing_read_only_files(os.replace))
            patch.setattr(os, "unlink", refusing_read_only_files(os.unlink))
            with pytest.raises(PermissionError):
                save(regressor[0], path)
        assert [(p, p.read_bytes()) for p in path.parent.iterdir()] == [(path, b"old")]

    @pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")
    def test_replacing_a_file_keeps_its_mode_and_its_links(self, regressor, path):
        path.touch(mode=0o600)
        link = path.with_name("latest")
        link.symlink_to(path)
        save(regressor[0], link)
        assert link.is_symlink()
        assert path.stat().st_mode & 0o777 == 0o600
        assert load(path).n_parameters_ == regressor[0].n_parameters_

    def test_a_bad_path_is_named(self, regressor, tmp_path):
        with pytest.raises(FileNotFoundError, match="nowhere"):
            save(regressor[0], tmp_path / "nowhere" / "model")
        with pytest.raises(IsADirectoryError):
            save(regressor[0], tmp_path)


class TestLoading:
    def test_a_missing_file_raises_the_usual_error(self, path):
        with pytest.raises(FileNotFoundError):
            load(path)

    def test_the_device_is_checked(self, fitted, path):
        save(fitted[0], path)
        load(path, device="auto")
        with pytest.raises(ValueError, match="device"):
            load(path, device="gpu")

    def test_foreign_files_are_refused(self, regressor, path):
        other_tensors = safetensors.numpy.save({"w": np.ones(3)})
        for content in b"", b"a,b\n1,2\n", b"\xff" * 64, pickle.dumps(regressor[0]), other_tensors:
            path.write_bytes(content)
            with pytest.raises(ValueError, match="not an sknest model file"):
                load(path)

    def test_any_truncation_is_refused(self, fitted, path):
        save(fitted[0], path)
        content = path.read_bytes()
        for length in np.linspace(1, len(content) - 1, 20, dtype=int):
            path.write_bytes(content[:length])
            with pytest.raises(ValueError, match="truncated"):
                load(path)

    def test_any_flipped_bit_is_refused(self, fitted, path):
        save(fitted[0], path)
        content = path.read_bytes()
        for position in np.linspace(0, len(content) - 1, 100, dtype=int):
            altered = bytearray(content)
            altered[position] ^= 1
            path.write_bytes(altered)
            with pytest.raises(ValueError, match=r"damaged|not an sknest|Upgrade"):
                load(path)

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"format_version": "2000"}, "format 2000.*Upgrade sknest"),
            ({"format_version": "one"}, "damaged"),
            ({"estimator": "this"}, "does not have"),
            ({"estimator": "NestNetClassifier"}, "damaged"),
            ({"state": "[" * 100_000}, "damaged"),
            ({"state": "{}"}, "damaged"),
            ({"state": "null"}, "damaged"),
        ],
        ids=lambda value: str(value)[:40],
    )
    @pytest.mark.filterwarnings("ignore:This model was stored with the parameters")
    def test_wrong_metadata_is_refused(self, changes, message, regressor, path):
        save(regressor[0], path)
        rewrite(path, changes)
        with pytest.raises(ValueError, match=message):
            load(path)
        assert "this" not in sys.modules

    @pytest.mark.parametrize(
        "node",
        [
            {"$import": "os"},
            [{"$tensor": "t"}, {"$tensor": "t"}],
            {"$array": {"dtype": "O", "shape": [1], "bytes": {"$tensor": "t"}}},
            {"$array": {"dtype": "<U1", "shape": [10**12], "bytes": {"$tensor": "t"}}},
            {"$objects": {"shape": [10**12], "items": []}},
            {"$random_state": [[1] * 624, 10**9, 0, 0.0]},
        ],
        ids=lambda node: json.dumps(node)[:40],
    )
    def test_a_value_cannot_claim_more_than_the_file_holds(self, node):
        with pytest.raises(ValueError, match=r"malformed|reshape"):
            codec.decode(node, {"t": np.zeros(8, np.uint8)})
