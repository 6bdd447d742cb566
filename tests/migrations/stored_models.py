"""The files and pickles that earlier releases wrote."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import sknest
from sknest._io import codec, model_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL_FILES = sorted(FIXTURES.glob("*/*.safetensors"))
PICKLES = sorted(FIXTURES.glob("*/*.pickle"))


def short_name(path):
    return f"{path.parent.name}/{path.name}"


def open_model(path):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else sknest.load(path)


def read_record(path):
    """Return the rows that were stored beside a model, and what its release made of them."""
    record = json.loads(path.with_suffix(".json").read_text())
    is_frame = isinstance(record["X"], dict)
    X = pd.DataFrame(record["X"]) if is_frame else np.array(record["X"])
    return X, record


def read_state(path):
    """Return the class of a model file's estimator, and its state before any migration."""
    metadata, tensors = model_file.read(str(path))
    state = codec.decode(json.loads(metadata["state"]), tensors)
    state |= {"format_version": int(metadata["format_version"]), "attributes": {}}
    return getattr(sknest, metadata["estimator"]), state
