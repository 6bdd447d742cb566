"""The steps of a fit, in their order. Importing this imports torch, so serving does not."""

from sknest._utils.loading import heavy_imports

with heavy_imports():
    from sknest._training.calibration.calibrate import calibrate, combine_members
    from sknest._training.encoding import learn_encoding, share_rows
    from sknest._training.epochs.scoring import make_scorers
    from sknest._training.members.build import build_members
    from sknest._training.members.callbacks import check_callbacks
    from sknest._training.members.growth import can_continue, grow_model
    from sknest._training.resources.devices import (
        check_device,
        check_device_name,
        device_for,
        exclusive_use_by_caller,
    )
    from sknest._training.streaming import sample_blocks, train_on_blocks, train_one_pass
    from sknest._training.surrogate_rows import prepare_update, usable_runs, with_scale_of
    from sknest._training.trainer import train_members

__all__ = [  # noqa: RUF022
    "check_device_name",
    "exclusive_use_by_caller",
    "check_device",
    "check_callbacks",
    "can_continue",
    "learn_encoding",
    "build_members",
    "grow_model",
    "usable_runs",
    "with_scale_of",
    "prepare_update",
    "share_rows",
    "make_scorers",
    "train_members",
    "combine_members",
    "calibrate",
    "train_one_pass",
    "sample_blocks",
    "train_on_blocks",
    "device_for",
]
