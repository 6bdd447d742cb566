"""Leave out what needs skl2onnx, while that cannot be imported beside a newer scikit-learn."""

from importlib.metadata import version

import pytest
from packaging.version import Version

if Version(version("scikit-learn")) >= Version("1.10") and version("skl2onnx") == "1.20.0":

    def pytest_ignore_collect(collection_path):
        # Any other answer than None would overrule the lists in other conftest.py files.
        return collection_path.name in ("skl2onnx_step.py", "test_skl2onnx.py") or None

    def pytest_runtest_setup(item):
        if item.name.endswith("[docs/reference/exports.md]"):
            pytest.skip("skl2onnx 1.20 imports a class that scikit-learn has removed")
