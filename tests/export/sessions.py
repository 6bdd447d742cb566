"""Run an exported model in onnxruntime."""

import onnx
import onnxruntime
import pytest

from sknest import to_onnx


@pytest.fixture
def export(tmp_path):
    def session(model, **options):
        path = tmp_path / "model.onnx"
        to_onnx(model, path, **options)
        onnx.checker.check_model(path, full_check=True)
        threads = onnxruntime.SessionOptions()
        threads.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, threads, providers=["CPUExecutionProvider"])

    return session


def feed(session, frame, missing=""):
    """Return the columns of a frame as the session's inputs."""
    inputs = {}
    for declared in session.get_inputs():
        column = frame[declared.name]
        if declared.type == "tensor(string)":
            inputs[declared.name] = column.fillna(missing).to_numpy(object)
        else:
            is_float32 = declared.type == "tensor(float)"
            inputs[declared.name] = column.to_numpy("float32" if is_float32 else "float64")
    return inputs
