"""The text that NestNetClassifier and NestNetRegressor take into their docstrings.

A line that holds only ``{name}`` stands for the block of that name. A block is either shared, or
has one version for each estimator. The values given for "auto" restate `auto` and `recipes`.
"""

import re
from collections.abc import Callable
from inspect import cleandoc
from textwrap import indent
from typing import TypeVar

_PARAMETERS = """
    hidden_layer_sizes : int, sequence of int or "auto", default="auto"
        The number of units in each hidden layer. ``"auto"`` gives the plain recipe ``(64, 64)``,
        or ``(128, 128)`` from 20,000 rows.
        {other_layers}
    effort : {"plain", "fast", "normal", "thorough"}, default="normal"
        The size of the ensemble. The time to fit and to predict grows with its members.

        ==============  =======  ========================  ============  ===========
        ``effort``      Recipes  Members under 3,000 rows  Under 20,000  From 20,000
        ==============  =======  ========================  ============  ===========
        ``"plain"``     1        8                         8             4
        ``"fast"``      3        9                         6             6
        ``"normal"``    6        36                        30            24
        ``"thorough"``  14       210                       140           140
        ==============  =======  ========================  ============  ===========

        A table with under 50 rows, or over 5,000 columns once encoded, always gets ``"plain"``.
    max_parameters : int, default=None
        The largest ``n_parameters_`` to allow. If it is set, ``fit`` trains the ensemble, distils
        it into one small network, and keeps only that network. Its layers are chosen to suit this
        limit: of the parameters that describe the layers, only ``height`` applies to it.
    height : int, default=2
        The number of levels of nesting. At 2, each activation is a small ReLU network. At 1, the
        model is an ordinary ReLU network, without learned activations of any kind.
    activation_layer_sizes : int or sequence of int, default=(3,)
        The number of units in each hidden layer of the network that computes an activation.
    activation_init : {"paper", "zigzag", "relu", "grid"} or "auto", default="auto"
        The shape of an activation before training; see :class:`sknest.nn.NestActivation`.
        Activations are piecewise linear, with one exception: ``"grid"`` is a cubic spline if
        ``height=2`` and ``activation_layer_sizes`` is one number above 32. ``"auto"`` gives the
        plain recipe ``"paper"``, and the others ``"paper"``, ``"zigzag"`` or ``"relu"``.
    activation_sharing : {"network", "layer", "neuron"}, default="network"
        Whether a member learns a single activation, one for each layer, or one for each neuron.
    feature_channels : int or "auto", default="auto"
        The number of feature activations for each numeric column with more than two values. A
        feature activation is a learned piecewise linear function of one column, which the first
        layer takes as an input. 0 turns them off, and sparse input has none. ``"auto"`` gives the
        plain recipe 4, and the others 2 to 8. If that would make over 1,000 in total, it gives
        fewer, but at least 1.
    feature_knots : int or "auto", default="auto"
        The number of knots in a feature activation, from 2 to 193. They lie at the column's
        quantiles.
        {auto_knots}
        On a very wide table, it gives at most 17.
    value_embeddings : bool or "auto", default="auto"
        Whether to also embed numeric columns that have 3 to 32 values, as if they were categorical.
        A column needs ten rows per value on average, and a new value is treated as the nearest
        known one. If more than 128 columns qualify, none is embedded. ``"auto"`` is off in the
        plain recipe, and on in some of the others.
    target_statistics : bool or "auto", default="auto"
        Whether to use cross-fitted target encoding for categorical columns with 32 levels or more,
        and for pairs of them. The network then gets the mean target and the count of each level.
        {statistics_limits}
        ``"auto"`` is off in the plain recipe, and on in most of the others where it is allowed.
    batch_norm : bool, default=False
        Whether to apply batch normalisation after each hidden activation.
    dropout : float or "auto", default="auto"
        The probability of dropping a hidden unit in a training step, from 0 to below 1.
        {auto_dropout}
    input_sparsity : float or "auto", default="auto"
        How strongly training switches off useless columns, from 0 to below 1. 0.1 is strong. Each
        input has a learned scale factor, which every step shrinks by this value times its learning
        rate. ``"auto"`` gives the plain recipe 0, and the others 0, 0.03 or 0.12. It lowers these
        for tables with many rows, and raises them up to threefold beyond 200 columns.
    {solver}
    max_iter : int or "auto", default="auto"
        The largest number of epochs in one call to ``fit``. For a full-batch solver, it counts
        iterations. ``"auto"`` gives the plain recipe 10 to 100 epochs, aiming at 1,000 steps, or at
        more beyond 6,000 rows.
        {other_epochs}
    max_time : float, default=None
        The time limit of one call to ``fit``, in seconds. Importing torch and compiling do not
        count. To keep it, ``fit`` trains for fewer epochs, and then trains fewer members, so the
        result can depend on the machine's speed. None sets no limit. ``partial_fit`` ignores it.
    batch_size : int or "auto", default="auto"
        The largest number of rows in a mini-batch. The batches of an epoch are nearly equal in
        size. ``"auto"`` gives the plain recipe the power of two nearest ``n_samples / 24``, kept
        between 32 and 512. The others take 1, 2 or 4 times that, up to 1,024. It is also at least
        1/256 of the number of levels in any categorical column.
    learning_rate_init : float or "auto", default="auto"
        The base learning rate, which the schedule in ``learning_rate`` scales.
        {auto_rate}
    learning_rate : {"cosine", "step", "constant"}, default="cosine"
        The schedule of the learning rate. ``"cosine"`` warms up, and then falls to zero at
        ``max_iter``. ``"step"`` multiplies the rate by 0.9 every 5 epochs. ``partial_fit`` always
        uses ``"constant"``.
    activation_lr_factor : float or "auto", default="auto"
        The learning rate of the hidden layers' activations, as a multiple of that of the weights.
        ``"auto"`` gives the plain recipe 0.5, and the others 0.5 or 1.5.
    weight_decay : float or "auto", default="auto"
        The strength of decoupled weight decay, as in AdamW.
        {auto_decay}
        The others take 0.5 to 3 times that. No recipe gets more than ``0.1 / learning_rate_init``.
    early_stopping : bool or "auto", default="auto"
        Whether each member stops once its validation score no longer improves, and goes back to its
        best epoch. The validation set is ``X_val`` if that is given, and otherwise a held-out part
        of X. ``"auto"`` is on from 20 rows. Unlike True, it lets recipes other than the plain one
        keep a later epoch whose loss is up to 4% worse, which suits an ensemble.
    scoring : str, callable or None, default="loss"
        The validation score for early stopping. It is ``"loss"``, the name of a scikit-learn
        scorer, a callable ``scorer(estimator, X, y)`` for which higher is better, or None to use
        :meth:`score`. A scorer is called with one member at a time, and with X and y in their
        original form. If the rows have weights, it must accept ``sample_weight``. The loss breaks
        ties.
    validation_fraction : float or "auto", default="auto"
        The fraction of the rows that each member holds out for early stopping. ``"auto"`` gives
        ``1 / k``, where k is the number of members that share a recipe, but at most 0.2. With
        several recipes, that limit falls to 0.1 between 500 and 1,000 rows. A table of under 100
        rows gets 1/3, and no member holds out more than 20,000 rows.
        {small_validation_sets}
    n_iter_no_change : int or "auto", default="auto"
        With early stopping, the number of epochs without improvement after which a member stops.
        ``"auto"`` gives half of ``max_iter``, and at least 10.
    n_estimators : int or "auto", default="auto"
        The number of members, at most 1,000. ``"auto"`` gives the number listed under ``effort``.
        If you set it, there are at most half as many recipes as members, rounded up. One or two
        members use the plain recipe.
    warm_start : bool, default=False
        Whether another call to ``fit`` trains the existing members for ``max_iter`` more epochs.
        Given the same rows, they keep their validation sets. It cannot be combined with
        ``max_parameters``.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        The columns to treat as categorical. ``"from_dtype"`` takes those with a categorical dtype
        or with strings, except strings that spell numbers or dates. A list of positions or names,
        or a boolean mask, adds further columns, such as integer codes. None makes every column
        numeric.
    text_features : "auto", array-like or None, default="auto"
        The columns to treat as free text. They are encoded by their words and character n-grams, so
        a string that is new in ``predict`` is treated like similar known ones. ``"auto"`` takes the
        columns whose words vary and help to predict y. You can instead give positions, names or a
        boolean mask, or None for no column. Only the first 10,000 characters of a cell are read.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        A monotonic constraint for each column: 1 if the prediction must not fall as the column
        rises, -1 if it must not rise, and 0 for no constraint. A dict maps the column names of a
        data frame to these values, and may leave columns out. With constraints,
        ``activation_init`` must be ``"relu"`` or ``"auto"``, and ``max_iter="auto"`` is doubled.
        {constraint_limits}
    scaling : {"robust", "standard"} or None, default="robust"
        How numeric columns are scaled. ``"robust"`` uses the median and the interquartile range,
        and compresses outliers. ``"standard"`` uses the mean and the standard deviation. None
        leaves them unscaled.
    device : str or torch.device, default="auto"
        Where to train: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``. ``"auto"`` takes a CUDA
        GPU if there is one and the fit is large enough to gain from it, and otherwise the CPU.
    engine : {"auto", "torch", "compiled"}, default="auto"
        Whether training runs in PyTorch, or in sknest's faster compiled CPU kernels. ``"auto"``
        gives ``"compiled"`` wherever that is possible. It gives ``"torch"`` on a GPU, with a
        full-batch solver, with a callback that acts on batches, for activations that could have
        over 8,192 linear pieces, and if you have replaced a member's layers, loss or optimiser.
    n_jobs : int, default=None
        The number of members to train in parallel, in threads or on the active joblib backend.
        None uses all the cores that OpenMP's limits, such as ``OMP_NUM_THREADS``, allow. The fitted
        model does not depend on it.
    skorch_callbacks : list, default=None
        skorch callbacks to run in training. Each member gets fresh copies of them in every call.
    verbose : int, default=0
        0 prints nothing, and 1 shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights, the validation sets, the batches and the dropout. Pass an integer
        for reproducible results. No global random generator is used.
"""

_MINI_BATCH_SOLVERS = """
    - ``"adamw"``, ``"radam"`` and ``"muon"`` are mini-batch solvers, and work in float32. Muon
      orthogonalises the updates of the hidden weight matrices, and uses AdamW for the rest.
    - ``"auto"`` gives the plain recipe ``"adamw"``, and most others ``"muon"``. AdamW replaces
      Muon if a layer has more than twice as many units as a batch has rows.
"""

_FULL_BATCH_LIMITS = """
    A full-batch solver uses all rows in every step, and works in float64. It has no learning rate
    and no ``partial_fit``. It refuses ``dropout``, ``batch_norm``, ``batch_size``,
    ``monotonic_cst`` and ``device="mps"``. With it, ``"auto"`` turns off feature activations,
    weight decay and early stopping.
"""

_LBFGS = """
    - ``"lbfgs"`` is a full-batch solver for small data with little noise. With it, ``"auto"``
      gives one member with layers ``(64, 64)``, and 500 iterations. ``weight_decay`` becomes a
      penalty of ``weight_decay / 2`` times the layers' squared weights, added to the mean loss.
"""

_ATTRIBUTES = """
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the columns. Defined only if X had names that were all strings.
    columns_ : list of dict
        How each column was read. The keys are ``"name"``, ``"kind"``, ``"n_levels"`` and
        ``"detail"``. The kind is ``"number"``, ``"date"``, ``"category"``, ``"text"`` or
        ``"ignored"``, and the detail says, for example, why a column is ignored.
    categories_ : dict
        Maps the position of each categorical column to its levels. The level None means missing.
    feature_importances_ : ndarray of shape (n_features,)
        How much of the variation in the outputs on the training rows is due to each column,
        interactions included. The values sum to 1.
    n_estimators_ : int
        The number of members. ``max_time`` or a callback can make it lower than planned.
    estimator_weights_ : ndarray of shape (n_estimators,)
        The weight of each member in the average.
        {sum_of_weights}
    estimator_params_ : list of dict
        For each member, the values that it used for the parameters of its recipe. A parameter that
        did not apply is None. Pass the list to ``pandas.DataFrame`` to see a table.
    n_parameters_ : int
        The number of trained parameters that prediction uses, over all members and the encoding of
        text. A shared activation counts once. Batch normalisation and the inputs' scale factors do
        not count, because they are merged into the layers.
    n_iter_ : int
        The largest number of epochs that any member has run.
    best_epochs_ : ndarray of shape (n_estimators,)
        The epoch whose weights each member kept, counted from 1. Without early stopping it is the
        last epoch.
    loss_curve_ : list of float
        The training loss of each epoch, averaged over the members that ran that epoch.
    validation_loss_curve_ : list of float or None
        The validation loss of each epoch, averaged likewise. None if there was no validation set.
    validation_scores_ : list of float or None
        The validation score of each epoch, averaged likewise. None if there was no validation set.
        {default_score}
    fidelity_ : dict
        How closely a distilled model follows its teacher on synthetic rows that it was not trained
        on. Defined only after a fit with ``max_parameters``, or after :func:`distill`.
        {fidelity_keys}
    nets_ : list of skorch.NeuralNet
        The members, each with its ``history``. They take encoded rows, not X itself. Changes that
        you make to them affect the estimator.
    module_ : torch.nn.Module
        The whole model as one PyTorch module, including the scaling of X and the averaging. It
        shares its weights with ``nets_``. A model with text columns has none.
    device_ : str
        The device that holds the members. Predictions are always computed on the CPU.
    engine_ : {"torch", "compiled"}
        The engine that the latest training used.
"""

_SEE_ALSO = """
    distill : Train one small NestNet to imitate a fitted model.
    explain : Attribute predictions to columns with Shapley values.
    save : Write a fitted model to a file.
    sknest.presets.fast : Parameters for a quicker fit.
"""

_NOTES = """
    **Recipes.** A recipe is a set of values for the parameters that are left at ``"auto"``. The
    members take the recipes in turn, so that they differ. A parameter that you set applies to every
    member. The rules for ``"auto"`` depend on the size of the first training set, and may change
    between releases. ``estimator_params_`` shows what each member used.

    **Validation sets.** Members that share a recipe hold out different rows. Rows that belong
    together, such as one person's visits, should be marked with ``groups`` in :meth:`fit`. For a
    time series, pass the latest rows as ``X_val``.

    **Incremental training.** In ``partial_fit``, ``"auto"`` gives a learning rate of 0.003, a
    weight decay of 0.01 and no early stopping. A model that starts with ``partial_fit`` uses the
    plain recipe, and by default has one member.
"""

_REFERENCES = """
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459
"""

_SHARED = {
    "parameters": _PARAMETERS,
    "mini_batch_solvers": _MINI_BATCH_SOLVERS,
    "lbfgs": _LBFGS,
    "full_batch_limits": _FULL_BATCH_LIMITS,
    "attributes": _ATTRIBUTES,
    "see_also": _SEE_ALSO,
    "notes": _NOTES,
    "references": _REFERENCES,
}

FOR_CLASSIFIER = {
    "solver": """
        solver : {"adamw", "radam", "muon", "lbfgs"} or "auto", default="auto"
            The optimiser.

            {mini_batch_solvers}
            {lbfgs}

            {full_batch_limits}
    """,
    "other_layers": "The other recipes have one to three layers of 64 to 192 units.",
    "auto_knots": '``"auto"`` gives the plain recipe 17, and the others 17 to 65.',
    "statistics_limits": """
        It also encodes a few pairs of other columns that interact strongly. It allows at most ten
        classes or labels.
    """,
    "auto_dropout": """
        ``"auto"`` gives the plain recipe 0.1 under 20,000 rows, and otherwise 0. The others have
        0.1 to 0.45, multiplied by ``40_000 / n_samples`` beyond 40,000 rows.
    """,
    "other_epochs": "The other recipes take 0.15 to 1 times as many, and at least 4.",
    "auto_rate": '``"auto"`` gives the plain recipe 0.02, and the others 0.01 to 0.06.',
    "auto_decay": '``"auto"`` gives the plain recipe ``min(5, sqrt(2000 / n_samples))``.',
    "small_validation_sets": """
        With several recipes, each holds out at least 80 rows or a sixth, whichever is less.
    """,
    "constraint_limits": """
        y must have two classes, and the constraints apply to the probability of ``classes_[1]``.
    """,
    "sum_of_weights": "The weights sum to 1.",
    "default_score": 'With ``scoring="loss"``, it is the accuracy.',
    "fidelity_keys": """
        ``"r2"`` and ``"mean_absolute_difference"`` compare the probabilities, ``"agreement"`` is
        the fraction of equal labels, and ``"n_rows"`` is the number of rows compared.
    """,
}

FOR_REGRESSOR = {
    "solver": """
        solver : {"adamw", "radam", "muon", "lbfgs", "lm", "evidence"} or "auto", default="auto"
            The optimiser.

            {mini_batch_solvers}
            {lbfgs}
            - ``"lm"`` (Levenberg-Marquardt) is a full-batch solver that fits noise-free functions
              very precisely. It needs ``loss="squared_error"`` and at most 4,096 parameters in a
              member, and refuses ``target_statistics``. With it, ``"auto"`` gives one member with
              two layers of 4 to 16 units, and 100 iterations. ``weight_decay`` is a penalty, as for
              ``"lbfgs"``. See :func:`sknest.presets.function_fitting`.
            - ``"evidence"`` is a full-batch solver that chooses its own regularisation, and gives
              the error bars of ``predict(X, return_std=True)``. It needs ``loss="squared_error"``
              and ``height=2``, and chooses its own activations. It refuses ``feature_channels``,
              ``value_embeddings``, ``target_statistics`` and ``early_stopping``. With it,
              ``"auto"`` gives 1, 4, 9 or 18 small members, from the lowest ``effort`` to the
              highest, and 250, 150, 250 or 500 iterations. See :func:`sknest.presets.surrogate`.

            {full_batch_limits}
    """,
    "other_layers": "The other recipes have one to three layers of 32 to 192 units.",
    "auto_knots": '``"auto"`` gives the plain recipe 17, and the others 9 to 129.',
    "statistics_limits": "It allows at most ten targets.",
    "auto_dropout": """
        ``"auto"`` gives the plain recipe 0. The others have 0 to 0.2, multiplied by
        ``40_000 / n_samples`` beyond 40,000 rows.
    """,
    "other_epochs": "The other recipes take 0.5 to 2 times as many.",
    "auto_rate": """
        ``"auto"`` gives the plain recipe 0.01, and the others 0.01 to 0.04. Under 100 rows, these
        are doubled.
    """,
    "auto_decay": '``"auto"`` gives the plain recipe ``min(5, sqrt(600 / n_samples))``.',
    "small_validation_sets": "",
    "constraint_limits": "",
    "sum_of_weights": """
        The weights sum to 1, except with ``solver="evidence"``. There a Gaussian process has the
        remaining weight.
    """,
    "default_score": 'With ``scoring="loss"``, it is R^2.',
    "fidelity_keys": """
        ``"r2"`` and ``"mean_absolute_difference"`` compare the predictions, and ``"n_rows"`` is the
        number of rows compared.
    """,
}

_PLACEHOLDER = re.compile(r"^( *)\{(\w+)\}\n", re.MULTILINE)

_T = TypeVar("_T", bound=type)


def documented(own_blocks: dict[str, str]) -> Callable[[_T], _T]:
    """Return a decorator that fills these blocks, and the shared ones, into a class's docstring."""

    def decorate(cls: _T) -> _T:
        if cls.__doc__:  # Python's -OO option removes docstrings.
            cls.__doc__ = _fill(cls.__doc__, _SHARED | own_blocks)
        return cls

    return decorate


def _fill(text: str, blocks: dict[str, str]) -> str:
    """Replace each placeholder by its block, at the placeholder's indentation."""

    def block_for(placeholder: re.Match[str]) -> str:
        margin, name = placeholder.groups()
        block = cleandoc(blocks[name]).rstrip()
        return indent(_fill(block + "\n", blocks), margin) if block else ""

    return _PLACEHOLDER.sub(block_for, text)
