"""The entries that both trained estimators have in their docstrings."""

from typing import TypeVar

_PARAMETERS = """hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        The widths of the hidden layers.
    effort : {"plain", "fast", "normal", "thorough"}, default="normal"
        How many recipes the members follow, and how many members each has. A recipe settles the
        parameters that are left at ``"auto"``; one that you set holds for every member.
        ``"plain"`` has one recipe, so that its members are alike and count alike.
    max_parameters : int, default=None
        If given, ``fit`` trains the members as usual, and then keeps only one network that imitates
        them, with ``n_parameters_`` at most this. That network chooses its own shape, and takes
        only ``height`` from the parameters of the layers. See :doc:`/small_models`.
    height : int, default=2
        The levels of nesting. 1 is a plain ReLU network, with no feature activations either.
    activation_layer_sizes : int or sequence of int, default=(3,)
        The hidden layers of the sub-network that computes an activation.
    activation_init : {"paper", "zigzag", "relu", "grid"} or "auto", default="auto"
        The function that an activation starts as; see :class:`sknest.nn.NestActivation`.
        ``"grid"`` trains the values at fixed knots. With one layer of more than 32 knots at height
        2, it is a cubic spline. Every other activation is piecewise linear, and has no curvature.
    activation_sharing : {"network", "layer", "neuron"}, default="network"
        What has an activation of its own.
    feature_channels : int or "auto", default="auto"
        The learned activations of each numeric feature with more than two values. 0 is off.
        With a stochastic solver they come with a linear shortcut from the inputs to the outputs.
        Sparse input has neither.
    feature_knots : int or "auto", default="auto"
        The knots of each feature activation, from 2 to 193. They lie at the feature's quantiles.
    value_embeddings : bool or "auto", default="auto"
        Whether a numeric column with 3 to 32 values, and ten rows for each, also gets an embedding.
        A new value takes its nearest neighbour's. None does if more than 128 columns are such.
    target_statistics : bool or "auto", default="auto"
        Whether the network reads the mean target and the count of each level, for columns with 32
        levels or more and for pairs of them. A classifier also reads them for pairs of columns that
        act together. They are cross-fitted; see :doc:`/guide`. It takes up to ten classes or
        targets.
    batch_norm : bool, default=False
        Whether to normalise after each hidden activation.
    dropout : float or "auto", default="auto"
        The share of hidden units dropped at each step.
    input_sparsity : float or "auto", default="auto"
        From 0 to 1: each step shrinks the inputs' gains by this share of their learning rate, which
        switches useless columns off. 0.1 is strong.
    solver : {"muon", "adamw", "radam", "lbfgs", "lm", "evidence"} or "auto", default="auto"
        ``"muon"``, ``"adamw"`` and ``"radam"`` take steps on batches, in float32. Muon
        orthogonalises the steps of the hidden matrices, and is AdamW for the rest. ``"auto"`` is
        one of those two. ``"lbfgs"`` uses all rows at
        once, in float64; it suits small, clean data, and has no learning rate or ``partial_fit``.
        ``"lm"`` (Levenberg-Marquardt) is like it, for the regressor's squared error alone. It fits
        far more precisely, and takes at most 4,096 parameters in a member. ``"evidence"`` adds
        penalties that it chooses itself, and error bars; see :doc:`/surrogates`. Above height 1,
        Muon and AdamW also learn a gain for each input, as RAdam does with feature activations.
    max_iter : int or "auto", default="auto"
        The epochs of one call to ``fit``, or the iterations of a full-batch solver.
    max_time : float, default=None
        The seconds that one call to ``fit`` may take, apart from importing torch and compiling.
        Members that there is no time for are left out, and the others' schedule is shortened if
        need be. A fit that was cut depends on the machine's speed. ``partial_fit`` ignores it.
    batch_size : int or "auto", default="auto"
        The most rows in a batch. An epoch is cut into batches of nearly equal size.
    learning_rate_init : float or "auto", default="auto"
        The rate that the schedule multiplies.
    learning_rate : {"cosine", "step", "constant"}, default="cosine"
        ``"cosine"`` warms up, then falls to zero at ``max_iter``. ``"step"`` multiplies the rate by
        0.9 every 5 epochs. ``partial_fit`` always keeps it constant.
    activation_lr_factor : float or "auto", default="auto"
        The hidden activations' rate, as a multiple of the weights'.
    weight_decay : float or "auto", default="auto"
        Decoupled decay of the weights. ``"lbfgs"`` and ``"lm"`` add ``weight_decay / 2`` times the
        squared weights of the layers to the mean loss.
    early_stopping : bool or "auto", default="auto"
        Whether each member keeps its best epoch, as judged on its held-out rows or on ``X_val``.
    scoring : str, callable or None, default="loss"
        What early stopping judges an epoch by: the loss, a scorer's name such as ``"roc_auc"``, a
        callable ``scorer(estimator, X, y)`` for which higher is better, or None for ``score``. A
        scorer sees one member, and its validation rows in your own units and labels. If the rows
        have weights, it must take ``sample_weight``. The loss decides between equal scores.
    validation_fraction : float or "auto", default="auto"
        The share of rows that each member holds out for early stopping.
    n_iter_no_change : int or "auto", default="auto"
        With early stopping, a member stops after this many epochs without a new best.
    n_estimators : int or "auto", default="auto"
        The members, at most 1000. They take the recipes in turn, and those of one recipe hold out
        different rows. Their outputs are averaged, by ``estimator_weights_``, before any softmax,
        sigmoid or exponential. One or two members follow the plain recipe.
    warm_start : bool, default=False
        Whether ``fit`` continues the same members, on the same folds, for ``max_iter`` more epochs.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        Strings and category dtypes are categorical. Positions, names or a mask add more columns,
        such as integer codes. None makes every column numeric. Numbers and dates as text are
        read as such, unless their column is listed.
    text_features : "auto", array-like or None, default="auto"
        The columns whose strings are read through their words and runs of characters, so that a
        new string is placed by its likeness to known ones. "auto" takes those that hold varied
        words which help to predict y. Positions, names or a mask choose them instead, and None
        takes none. Only the first 10,000 characters of a cell are read. See :doc:`/text`.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1 for a column with which the prediction may never fall, -1 for one with which it may never
        rise, and 0 for a free one. A dict gives only the constrained columns of a data frame, by
        name and never by position. For a classifier, it needs two classes and concerns the
        probability of ``classes_[1]``. See :doc:`/constraints`.
    scaling : {"robust", "standard"} or None, default="robust"
        ``"robust"`` uses the median and the interquartile range, and compresses outliers.
        ``"standard"`` uses the mean and the standard deviation.
    device : str or torch.device, default="auto"
        ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``. ``"auto"`` takes a CUDA device that
        works, if the fit is large enough to gain from it.
    engine : {"auto", "torch", "compiled"}, default="auto"
        ``"auto"`` is compiled, except on a GPU, with a full-batch solver, with a callback that
        acts on batches, for activations that could have more than 8,192 pieces, or for a member
        whose layers, criterion or optimiser you have replaced.
    n_jobs : int, default=None
        The members to train at once, in threads or on the current joblib back end. None takes the
        cores that OpenMP's limits allow. The model does not depend on it.
    skorch_callbacks : list, default=None
        skorch callbacks. Each member gets its own copies, anew for each call.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the weights, folds, batches and dropout. No global generator is used."""

_ATTRIBUTES = """nets_ : list of skorch.NeuralNet
        The members, each with its ``history``. They work on the encoded table. What you change
        in one counts; see :doc:`/modules`.
    estimator_weights_ : ndarray of shape (n_estimators,)
        Each member's share. With early stopping, recipes are weighed on the held-out rows.
    n_estimators_ : int
        The members. ``max_time`` or a callback may leave fewer than were planned.
    estimator_params_ : list of dict
        For each member, the value of each parameter that can be ``"auto"``, or None if it had no
        use. ``pandas.DataFrame`` shows it as a table.
    best_epochs_ : ndarray of shape (n_estimators,)
        The epoch whose weights each member has, from 1. Without early stopping it is the last.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share in how the outputs differ between training rows, interactions included.
        They sum to 1. See :doc:`/explanations`.
    n_parameters_ : int
        The trainable numbers of all members as they predict, and of the layer that reads text.
        Batch norm and the input gains fold into the affine maps and are not counted; a shared
        activation counts once.
    fidelity_ : dict
        With ``max_parameters``: how closely the model follows its teacher on ``"n_rows"`` synthetic
        rows that it did not train on. ``"r2"`` and ``"mean_absolute_difference"`` compare the
        predictions, or a classifier's probabilities. ``"agreement"`` is the share of equal labels.
    n_iter_ : int
        The most epochs that a member has run.
    loss_curve_ : list of float
        The training loss of each epoch, averaged over the members still training.
    validation_loss_curve_, validation_scores_ : list of float or None
        The same for the validation loss, and for ``scoring``. With ``scoring="loss"``, the scores
        are the accuracy or R^2.
    columns_ : list of dict
        How each column was read: its ``name``, its ``kind`` (``"number"``, ``"date"``,
        ``"category"``, ``"text"`` or ``"ignored"``), ``n_levels`` and a ``detail``, such as why it
        is ignored.
    categories_ : dict
        The levels that were learned, by the position of their column. None stands for missing.
    device_ : str
        Where the members are. Predictions are computed on the CPU.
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
