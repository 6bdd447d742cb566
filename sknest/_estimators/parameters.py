"""The constraints and documentation of what both trained estimators have in common."""

from numbers import Integral, Real
from typing import Any, TypeVar

import torch
from sklearn.utils._param_validation import Interval, StrOptions

from sknest._shapes import SHARINGS, STARTS

_AUTO = StrOptions({"auto"})
_COUNT = Interval(Integral, 1, None, closed="left")
_NON_NEGATIVE = Interval(Real, 0, None, closed="left")

CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": [_AUTO, _COUNT, "array-like"],
    "height": [_COUNT],
    "activation_layer_sizes": [_COUNT, "array-like"],
    "activation_init": [StrOptions(set(STARTS))],
    "activation_sharing": [StrOptions(set(SHARINGS))],
    "feature_channels": [_AUTO, Interval(Integral, 0, None, closed="left")],
    "batch_norm": ["boolean"],
    "dropout": [_AUTO, Interval(Real, 0, 1, closed="left")],
    "solver": [StrOptions({"adamw", "radam", "lbfgs", "lm"})],
    "max_iter": [_AUTO, _COUNT],
    "batch_size": [_AUTO, _COUNT],
    "learning_rate_init": [_AUTO, Interval(Real, 0, None, closed="neither")],
    "learning_rate": [StrOptions({"cosine", "step", "constant"})],
    "activation_lr_factor": [_NON_NEGATIVE],
    "weight_decay": [_AUTO, _NON_NEGATIVE],
    "early_stopping": [_AUTO, "boolean"],
    "validation_fraction": [_AUTO, Interval(Real, 0, 1, closed="neither")],
    "n_iter_no_change": [_AUTO, _COUNT],
    "n_estimators": [_AUTO, Interval(Integral, 1, 1000, closed="both")],
    "warm_start": ["boolean"],
    "categorical_features": [StrOptions({"from_dtype"}), "array-like", None],
    "scaling": [StrOptions({"robust", "standard"}), None],
    "device": [str, torch.device],
    "engine": [StrOptions({"auto", "torch", "compiled"})],
    "n_jobs": [Integral, None],
    "skorch_callbacks": [list, tuple, None],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
}

_PARAMETERS = """hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        The widths of the hidden layers.
    height : int, default=2
        The levels of nesting. 1 is a plain ReLU network, with no feature activations either.
    activation_layer_sizes : int or sequence of int, default=(3,)
        The hidden layers of the sub-network that computes an activation.
    activation_init : {"paper", "zigzag", "relu", "grid"}, default="paper"
        The function that an activation starts as; see :class:`sknest.nn.NestActivation`.
        ``"grid"`` trains the values at fixed knots. Beyond 32 knots, they follow a cubic spline.
    activation_sharing : {"network", "layer", "neuron"}, default="network"
        What has an activation of its own.
    feature_channels : int or "auto", default="auto"
        The learned activations of each numeric feature with more than two values. 0 is off.
        With a stochastic solver they come with a linear shortcut from the inputs to the outputs.
        Sparse input has neither.
    batch_norm : bool, default=False
        Whether to normalise after each hidden activation.
    dropout : float or "auto", default="auto"
        The share of hidden units dropped at each step.
    solver : str, default="adamw"
        ``"adamw"`` and ``"radam"`` take steps on batches, in float32. ``"lbfgs"`` uses all rows at
        once, in float64; it suits small, clean data, and has no learning rate or ``partial_fit``.
        ``"lm"`` (Levenberg-Marquardt) is like it, for the regressor's squared error alone. It fits
        far more precisely, and takes at most 4,096 parameters in a member. Above height 1,
        ``"adamw"`` also learns a gain for each input, as ``"radam"`` does with feature activations.
    max_iter : int or "auto", default="auto"
        The epochs of one call to ``fit``, or the iterations of a full-batch solver.
    batch_size : int or "auto", default="auto"
        The most rows in a batch. An epoch is cut into batches of nearly equal size.
    learning_rate_init : float or "auto", default="auto"
        The rate that the schedule multiplies.
    learning_rate : {"cosine", "step", "constant"}, default="cosine"
        ``"cosine"`` warms up, then falls to zero at ``max_iter``. ``"step"`` multiplies the rate by
        0.9 every 5 epochs. ``partial_fit`` always keeps it constant.
    activation_lr_factor : float, default=0.5
        The hidden activations' rate, as a multiple of the weights'.
    weight_decay : float or "auto", default="auto"
        Decoupled decay of the weights. A full-batch solver adds ``weight_decay / 2`` times the
        squared weights of the layers to the mean loss.
    early_stopping : bool or "auto", default="auto"
        Whether each member keeps its best epoch, as judged on its held-out rows or on ``X_val``.
    validation_fraction : float or "auto", default="auto"
        The share of rows that each member holds out for early stopping.
    n_iter_no_change : int or "auto", default="auto"
        With early stopping, a member stops after this many epochs without a new best.
    n_estimators : int or "auto", default="auto"
        The members, at most 1000, each with its own start and held-out rows. Their outputs are
        averaged before any softmax, sigmoid or exponential.
    warm_start : bool, default=False
        Whether ``fit`` continues the same members, on the same folds, for ``max_iter`` more epochs.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        Strings and category dtypes are categorical. Positions, names or a mask add more columns,
        such as integer codes. None makes every column numeric.
    scaling : {"robust", "standard"} or None, default="robust"
        ``"robust"`` uses the median and the interquartile range, and compresses outliers.
        ``"standard"`` uses the mean and the standard deviation.
    device : str or torch.device, default="auto"
        ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``. ``"auto"`` takes a GPU, if there is one,
        when X has 10,000 rows or more and the weights times the batch size reach 2^24.
    engine : {"auto", "torch", "compiled"}, default="auto"
        ``"auto"`` is compiled, except on a GPU, with a full-batch solver, with a callback that
        acts on batches, or for activations that could have more than 8,192 pieces.
    n_jobs : int, default=None
        The members to train at once, in threads or on the current joblib back end.
    skorch_callbacks : list, default=None
        skorch callbacks. Each member gets its own copies, anew for each call.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the weights, folds, batches and dropout. No global generator is used."""

_ATTRIBUTES = """nets_ : list of skorch.NeuralNet
        The members, each with its ``history``. They work on the encoded table.
    n_parameters_ : int
        The trainable numbers of all members as they predict. Batch norm and the input gains fold
        into the affine maps and are not counted; a shared activation counts once.
    n_iter_ : int
        The most epochs that a member has run.
    loss_curve_ : list of float
        The training loss of each epoch, averaged over the members still training.
    validation_loss_curve_, validation_scores_ : list of float or None
        The same for the validation loss, and for the accuracy or R^2.
    categories_ : dict
        The levels that were learned, by the position of their column. None stands for missing.
    device_ : str
        Where the model is.
    engine_ : {"torch", "compiled"}
        The engine that last trained it.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of str
        Their names, if X had string names."""

_T = TypeVar("_T", bound=type)


def documented(cls: _T) -> _T:
    """Fill the shared entries into a class's docstring."""
    if cls.__doc__:
        # Python 3.13 strips a docstring's indentation, and earlier versions keep it.
        indent = "\n    " if "\n    {parameters}" in cls.__doc__ else "\n"
        for name, text in ("{parameters}", _PARAMETERS), ("{attributes}", _ATTRIBUTES):
            cls.__doc__ = cls.__doc__.replace(name, text.replace("\n    ", indent))
    return cls
