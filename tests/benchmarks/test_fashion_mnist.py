"""The Fashion-MNIST benchmark reads its files, and follows the paper's protocol."""

import gzip
import struct

import numpy as np
import pytest
import torch

from benchmarks import fashion_mnist


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture(autouse=True)
def private_generator():
    with torch.random.fork_rng(devices=[]):
        yield


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for part, n_images in ("train", 20), ("t10k", 10):
        images = rng.integers(256, size=(n_images, 28, 28), dtype=np.uint8)
        labels = np.arange(n_images, dtype=np.uint8) % 10
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(idx(labels))
    return tmp_path


@pytest.mark.parametrize("shape", [(300,), (2, 3, 4)])
@pytest.mark.parametrize(("name", "pack"), [("file", bytes), ("file.gz", gzip.compress)])
def test_idx_files_are_read_plain_or_compressed(tmp_path, shape, name, pack):
    array = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    (tmp_path / name).write_bytes(pack(idx(array)))
    np.testing.assert_array_equal(fashion_mnist.read_idx(tmp_path / name), array, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "starts with 00 00 08"),
        (b"\0\0\x0d\x01\0\0\0\0", "starts with '00 00 0d 01'"),
        (b"\0\0\x08\x03\0\0", "it holds 6"),
        (idx(np.zeros(5, np.uint8))[:-1], "should hold 13 bytes; it holds 12"),
    ],
)
def test_damaged_idx_files_are_refused(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        fashion_mnist.read_idx(tmp_path / "file")


def test_images_are_standardised(folder):
    train, test = fashion_mnist.load(folder)
    assert (train.X.shape, test.X.shape) == ((20, 1, 28, 28), (10, 1, 28, 28))
    assert (train.X.mean(), train.X.std()) == pytest.approx((0, 1), abs=1e-5)


def test_images_must_match_their_labels(folder):
    (folder / "t10k-labels-idx1-ubyte").write_bytes(idx(np.zeros(9, np.uint8)))
    with pytest.raises(ValueError, match="image for each label"):
        fashion_mnist.load(folder)


def test_a_folder_without_the_files_is_explained(tmp_path, capsys):
    with pytest.raises(SystemExit):
        fashion_mnist.main([str(tmp_path)])
    assert "has no train-images-idx3-ubyte" in capsys.readouterr().err


def test_cnn2_is_cnn1_with_ten_more_parameters():
    def weights(height):
        torch.manual_seed(0)
        return dict(fashion_mnist.cnn(height).named_parameters())

    plain, nested = weights(1), weights(2)
    assert all(torch.equal(weight, nested.pop(name)) for name, weight in plain.items())
    assert sum(weight.numel() for weight in nested.values()) == 10


def test_rates_follow_the_paper(folder):
    training, test = fashion_mnist.load(folder)
    net = fashion_mnist.new_net(2, test)
    fashion_mnist.train_epoch(net, 5, training)
    groups = net.optimizer_.param_groups
    assert [group["lr"] for group in groups] == pytest.approx([0.2 * 0.002 * 0.9, 0.002 * 0.9])
    assert sum(weight.numel() for weight in groups[0]["params"]) == 10


def test_a_run_that_is_resumed_ends_as_one_that_was_not(folder):
    data = fashion_mnist.load(folder)
    for name, stops in {"whole": [3], "resumed": [1, 3]}.items():
        for epochs in stops:
            result = fashion_mnist.train(2, 0, epochs, data, folder / name)
        assert len(result.accuracy) == 3
    whole, resumed = (torch.load(folder / name)["module"] for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_full_protocol_keeps_the_middle_twelve_runs_and_a_hundred_epochs():
    curves = np.arange(18.0)[::-1, None] ** 2 - np.arange(500)
    accuracies, finals = fashion_mnist.summarize(curves)
    middle = np.mean(np.arange(3, 15) ** 2)
    assert accuracies == pytest.approx([middle, middle - 49.5, middle - 449.5])
    assert len(finals) == 12


@pytest.mark.parametrize("n_seeds", ["1", "2"])
def test_quick_run_on_small_files(folder, capsys, n_seeds):
    fashion_mnist.main([str(folder), "--quick", "--epochs", "1", "--seeds", n_seeds])
    printed = capsys.readouterr().out
    assert "CNN2, paper" in printed
    assert "CNN2 - CNN1 = " in printed
