"""The public transformer."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.sparse.linalg import norm as sparse_norm
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.containers import as_container, take_rows
from .._memory import map_batches
from .._threat import ThreatModel
from .._translate import Columns, lower, translate
from .._translate.embedding import ColumnMaps, Embedding, Layer, Module, OutputMap
from .._typing import Matrix, RandomStateLike, TableLike
from .._validation import check_count
from .default_preprocessor import DefaultPreprocessor
from .preprocessing import check_features, read_features
from .reference import keep_rows
from .saved import Versioned

if TYPE_CHECKING:
    from .._training import Recipe
    from .training_set import TrainingSet


class AdversarialContrastiveEncoder(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Versioned
):
    """Learn an embedding that holds up when someone edits the input.

    It minimises a contrastive loss whose anchors are attacked by projected gradient
    ascent, plus λ times the ℓ1 norm of the first layer (Wen et al., IJCAI 2024). It
    works with all labels, a few or none. With labels, the output is shaped so that the
    classifier directly after it inherits the robustness: ``LogisticRegression()`` and,
    for two classes, trees and kernels too.

    Parameters
    ----------
    epsilon : float or "auto", default="auto"
        The attacker's budget in training, in the units of `X` times the threat's
        `scale`; 0 is plain contrastive learning. "auto" is 0.1 of each column's
        standard deviation. If the threat states amounts, in `scale` or `relative`, give
        a number: 1 takes them as the budgets.
    threat : ThreatModel, default=None
        What the attacker may edit. By default, every number, in an ℓ∞ ball.
    l1_lambda : float or "auto", default="auto"
        The paper's λ, on the first layer's weights as trained. "auto" is
        c √(n_features / n_classes) / (n_samples + 300) for the block loss, where c is
        from 0.2 to 0.35, by the backbone and the number of classes, and three synthetic
        rows count as one sample. For the other losses it is 1e-4. It is never over
        2 / n_features.
    preprocessor : transformer, default=None
        Cloned, fitted and trained through, so that `epsilon` and `threat` speak of raw
        columns. By default, a table with strings or gaps is read as the Notes say.
    backbone : {"mlp", "linear"}, torch module or callable, default="mlp"
        With "linear", `transform` is exactly affine. A module maps float32 rows of
        shape (n_rows, n_features) to (n_rows, n_components), and a copy of it is
        trained; a callable builds one from ``(n_features, n_components)``, where "auto"
        is 32. λ acts on its first weight matrix or kernel. Such a model needs torch
        to predict, is attacked through its gradient, and has no certificate.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The widths of the MLP's ReLU layers. "auto" is (64, 32) for two classes,
        (256, 128) for five or more, and otherwise (128, 64).
    n_components : int or "auto", default="auto"
        The width of the output. "auto" may choose it from the labels.
    column_maps : bool or "auto", default="auto"
        Whether each movable column first goes through a learned monotone map, whose
        flat parts leave the attacker nothing to gain. It needs the MLP, intercepts, the
        ℓ∞ norm and at most 2,000 features. "auto" then uses maps, unless the loss is
        "logistic" or "hinge".
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        For two classes: 1 if the second class's probability may only rise with a
        column, -1 if it may only fall, and 0 for neither. A dict maps column names to
        these. It holds for every input, through a default ``LogisticRegression()``.
    unlabeled : object, default=None
        The value in `y` that means "no label", such as -1. NaN and None always do.
    class_weight : dict or "balanced", default=None
        Give the classifier that follows the same value.
    max_iter : int or "auto", default="auto"
        Epochs. "auto" makes from 200 updates on 100 rows to 660 on 10,000; 300 to 700
        with over two classes; 300 to 550 without labels; and 600 to 1,000 for the
        linear backbone. It is never less than one epoch.
    batch_size : int or "auto", default="auto"
        The most rows in an update. "auto" is 256.
    learning_rate : float or "auto", default="auto"
        The peak rate. Muon's steps, which have unit norm, are ten times that long.
        "auto" is 2.5e-3 on two classes, 6e-3 on five or more, 8e-3 for the linear
        backbone, and otherwise 4e-3.
    device : str or torch.device, default="cpu"
        Where to train, such as "cuda"; "auto" takes a GPU if there is one. Gradient
        attacks on the model use that GPU too, where it exists. The fitted encoder is
        numpy, and `transform` runs on the CPU.
    random_state : int, generator or None, default=None
        The seed of every random choice in `fit`.
    verbose : int, default=0
        Whether to show progress bars, with the latest loss, on stderr.

    Other Parameters
    ----------------
    loss : {"auto", "block", "nt_xent", "logistic", "hinge"}, default="auto"
        "block" contrasts an anchor with the mean of each class, and is what "auto"
        means when labels give the positives; with other positives it equals
        "nt_xent", SimCLR's loss. "logistic" and "hinge" are those of the paper's
        theorems, on embeddings that are not normalised. A pairwise loss has defaults
        of its own, except for "nt_xent" on the MLP without labels: layers of
        (256, 128), Adam at 5e-3, a "carried" attack, and 1,000 updates of 128 rows but
        at most 100 epochs.
    positives : {"auto", "labels", "neighbors", "corruption"} or callable
        What an anchor is pulled towards: its class, one of its ten nearest rows, or
        a copy with 30% of its cells redrawn. "auto", the default, is "labels" if `y`
        has two classes or more, else "neighbors". A callable takes a batch of rows
        and returns one view of each; if it has an `rng` parameter, it is handed a
        numpy generator that follows `random_state`.
    n_negatives : int, default=None
        The paper's k. None uses the whole batch, or every other class.
    temperature : float, default=0.3
        Of the "nt_xent" loss.
    attack_steps : int or "auto", default="auto"
        Gradient steps of the attack in each update. "auto" is 2, or 1 for the block
        loss on two classes under ℓ∞, if no category switches and up to 200 columns
        move, by a quarter of their standard deviations on average.
    attack_step_size : float or "auto", default="auto"
        As a share of the budget. "auto" is 1 for a single step, else 0.75.
    attack_start : {"auto", "clean", "carried", "random"}, default="auto"
        "clean" starts from the row, and is what "auto" means for the default loss
        under ℓ∞. Otherwise it means "carried": the row's perturbation in the last
        epoch. A table of over 2²⁶ cells starts at random instead, to save memory.
    noise : float or "auto", default="auto"
        Gaussian noise on the anchors, as a share of the budget. "auto" is 0.
    standardize : bool, default=True
        Whether to scale the columns internally. It never changes ε's units.
    fit_intercept : bool, default=True
        Whether the layers have biases, and standardising also centres.
    solver : {"auto", "muon", "adam"}, default="auto"
        "auto" is Muon; but see `loss`.
    schedule : {"one_cycle", "constant"}, default="one_cycle"
        An ``LRScheduler`` in `callbacks` takes its place.
    callbacks : list of skorch callbacks, default=None
        They are copied, and can watch "train_loss". There is no "valid_loss".
    max_reference_rows : int, default=10_000
        How many labelled training rows to keep in memory for the gap scorer. A saved or
        copied encoder has none.

    Attributes
    ----------
    layers_ : list of (weight, bias)
        Affine layers with ReLU between them. The first reads the input, or the
        preprocessor's output, in its own units. Column maps are written out as one
        more such layer in front, so the paper's W₁ is then part of the second. The
        plateaus of a two-class output add a layer at the end.
    normalize_ : bool
        Whether the last layer's output is scaled to unit length.
    components_ : ndarray of shape (n_components_, n_features)
    intercept_ : ndarray of shape (n_components_,)
        The linear backbone's only layer.
    epsilon_ : ndarray of shape (n_features_in_,)
        Each column's budget; 0 for categories and immutable columns.
    n_components_, l1_lambda_, loss_, positives_, n_iter_
        What "auto" came to.
    loss_curve_ : list of float
        The objective's mean in each epoch.
    labels_seen_ : ndarray of shape (n_classes,)
        The classes in `y`, without the marker for unlabelled rows.
    column_kinds_ : dict
        Without a `preprocessor`, what each column was taken for: "number" or
        "category", or, if it is not used, "date", "empty" or "identifier or text".
    preprocessor_ : fitted transformer or None
        The default one names its features in ``get_feature_names_out()``.
    reference_rows_ : tuple of (X, y, weights), or None
        The rows kept for the gap scorer, which are never saved. In a sample, `weights`
        counts the training rows that each stands for.
    reference_sample_weight_ : ndarray or None
        Those rows' `sample_weight`.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Notes
    -----
    A table of numbers without gaps is used as it is, and later rows must be complete
    and have its columns in order. In any other table, columns are found by name. A gap
    among numbers takes the median, and is flagged if that column had gaps in `fit`.
    Strings and categoricals are one-hot encoded, with a gap as one more level; a rare
    or new level is all zeros, unless the threat lists it. Dates, empty columns,
    identifiers and free text are left out. To use a date, derive a number, such as an
    account's age.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = load_wine(return_X_y=True)
    >>> encoder = AdversarialContrastiveEncoder(max_iter=20, random_state=0)
    >>> make_pipeline(encoder, LogisticRegression()).fit(X, y).score(X, y) > 0.95
    True
    """

    # Under metadata routing, weights that are meant for the head alone are no error.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    _maps_: ColumnMaps | None
    _module_: Module | None = None  # only a user's own backbone has one
    _output_map_: OutputMap | None = None

    def __init__(
        self,
        *,
        epsilon: float | str = "auto",
        threat: ThreatModel | None = None,
        l1_lambda: float | str = "auto",
        preprocessor: BaseEstimator | None = None,
        backbone: Any = "mlp",
        hidden_layer_sizes: tuple[int, ...] | Literal["auto"] = "auto",
        n_components: int | str = "auto",
        column_maps: bool | Literal["auto"] = "auto",
        monotonic_cst: Any = None,
        unlabeled: Hashable = None,
        class_weight: Any = None,
        max_iter: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        device: Any = "cpu",
        random_state: RandomStateLike = None,
        verbose: int = 0,
        loss: str = "auto",
        positives: Any = "auto",
        n_negatives: int | None = None,
        temperature: float = 0.3,
        attack_steps: int | str = "auto",
        attack_step_size: float | str = "auto",
        attack_start: str = "auto",
        noise: float | str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        solver: str = "auto",
        schedule: str = "one_cycle",
        callbacks: Any = None,
        max_reference_rows: int = 10_000,
    ) -> None:
        self.epsilon = epsilon
        self.threat = threat
        self.l1_lambda = l1_lambda
        self.preprocessor = preprocessor
        self.backbone = backbone
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_components = n_components
        self.column_maps = column_maps
        self.monotonic_cst = monotonic_cst
        self.unlabeled = unlabeled
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.loss = loss
        self.positives = positives
        self.n_negatives = n_negatives
        self.temperature = temperature
        self.attack_steps = attack_steps
        self.attack_step_size = attack_step_size
        self.attack_start = attack_start
        self.noise = noise
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.schedule = schedule
        self.callbacks = callbacks
        self.max_reference_rows = max_reference_rows

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the encoder.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Also a pandas or polars frame, with strings, flags, dates and gaps.
        y : array-like of shape (n_samples,), default=None
            Class labels. NaN, None and `unlabeled` mark rows that have none.
        sample_weight : array-like of shape (n_samples,), default=None
            Give the classifier that follows the same weights. A row of weight 0 is
            seen by the `preprocessor` alone.

        Returns
        -------
        self
        """
        # This imports torch, which loading a model and predicting do without.
        from .candidates import plan_fit

        check_count(self.max_reference_rows, "max_reference_rows", minimum=0)
        data, (recipe, rows, _, seed), train = plan_fit(
            self, as_container(X), y, sample_weight
        )
        # Bad input has cost nothing so far. From here, a fit that stops must not leave
        # the last model behind Pipeline steps that have already been refitted.
        self._forget_fit()
        embedding, loss_curve = train()
        self._store(data, recipe, rows.adversary.budget, embedding, loss_curve, seed)
        return self

    def fit_transform(
        self, X: TableLike, y: ArrayLike | None = None, **fit_params: Any
    ) -> np.ndarray:
        """Train the encoder, and embed the training rows.

        With two classes, rows that `transform` keeps in order by about 1e-9 are exactly
        tied here, so that the classifier which follows cannot tell them apart.

        Parameters
        ----------
        X, y, **fit_params
            As in `fit`.

        Returns
        -------
        embedding : ndarray of float64, shape (n_samples, n_components_)
        """
        embedding = self.fit(X, y, **fit_params)._embedding()
        return embedding.level(embedding(read_features(self, X)))

    def transform(self, X: TableLike) -> np.ndarray:
        """Embed rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        embedding : ndarray of float64, shape (n_samples, n_components_)
        """
        check_is_fitted(self)
        return self._embedding()(read_features(self, X))

    @property
    def column_kinds_(self) -> dict[Hashable, str]:
        """What each column was taken for, by name or position."""
        check_is_fitted(self)
        if isinstance(self.preprocessor_, DefaultPreprocessor):
            names, kinds = self.preprocessor_.names_, self.preprocessor_.kinds_
        elif self.preprocessor_ is None:
            names = list(getattr(self, "feature_names_in_", ()))
            kinds = ["number"] * self.n_features_in_
        else:
            raise AttributeError("Your preprocessor reads the columns; see that.")
        return dict(zip(names or range(len(kinds)), kinds, strict=True))

    @property
    def layers_(self) -> list[Layer]:
        """Affine layers that, with ReLU between them, reproduce `transform`."""
        return self._embedding().plain_layers()

    @layers_.setter
    def layers_(self, layers: list[Layer]) -> None:
        self._layers_ = layers
        self._maps_ = self._module_ = self._output_map_ = None

    @property
    def components_(self) -> np.ndarray:
        """The linear backbone's W: `transform` is ``X @ W.T + intercept_``."""
        return self._only_layer()[0]

    @property
    def intercept_(self) -> np.ndarray:
        return self._only_layer()[1]

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_layers_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.preprocessor is None
        return tags

    def _embedding(self) -> Embedding:
        check_is_fitted(self)
        return Embedding(
            self._layers_,
            self.normalize_,
            self._maps_,
            self._module_,
            self._output_map_,
        )

    def _migrate(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version < 2:  # there were no column maps, and no sample weights
            state = {"column_maps": "auto", **state}
            if "layers_" in state:
                state |= {"_layers_": state.pop("layers_"), "_maps_": None}
                state["reference_sample_weight_"] = None
        if version < 3:
            state = {"monotonic_cst": None, **state}
        if version < 3 and state["hidden_layer_sizes"] != "auto":  # it meant no maps
            state["column_maps"] = state["column_maps"] is True
        if version < 3 and "_layers_" in state:
            rows, is_numeric = state["reference_rows_"], state["preprocessor_"] is None
            state["_longest_row_"] = (
                _longest_row(check_features(rows.X)) if rows and is_numeric else None
            )
        return state

    def _store(
        self,
        data: "TrainingSet",
        recipe: "Recipe",
        budget: np.ndarray,
        embedding: Embedding,
        loss_curve: list[float],
        seed: int,
    ) -> None:
        """Set the fitted attributes."""
        X, limit = data.table.X, self.max_reference_rows
        validate_data(self, X, skip_check_array=True)
        self.preprocessor_, self.labels_seen_ = data.preprocessor, data.classes
        self.epsilon_, self.l1_lambda_ = budget, recipe.l1_lambda
        self.loss_, self.positives_ = recipe.loss, recipe.positives
        self.loss_curve_, self.n_iter_ = loss_curve, len(loss_curve)
        self.reference_rows_, self.reference_sample_weight_ = keep_rows(
            X, data.labeled, data.y, data.weights, limit, seed
        )
        # Labelled or not, so that risk_certificate can tell that it is given them.
        self._seen_rows_ = take_rows(X, data.table.sample(1000)) if limit else None
        self._longest_row_: float | None = _longest_row(data.features)
        self.n_components_ = len(embedding.layers[-1][1])
        self.normalize_ = embedding.normalize
        self._maps_, self._output_map_ = embedding.maps, embedding.output_map
        self._module_, self._layers_ = embedding.module, embedding.layers

    def _forget_fit(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _only_layer(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        if len(self._layers_) > 1 or self._module_:
            raise AttributeError('Only backbone="linear" is affine; see layers_.')
        return self._layers_[0]


def _longest_row(X: Matrix) -> float:
    """Return the largest Euclidean norm, which caps the theory's unbounded losses."""
    norm = sparse_norm if issparse(X) else np.linalg.norm
    with np.errstate(over="ignore"):
        return float(max(map_batches(lambda rows: norm(rows, axis=1).max(), X)))


@translate.register(AdversarialContrastiveEncoder)
def _translate(encoder: AdversarialContrastiveEncoder, columns: Columns) -> Columns:
    embedding = encoder._embedding()
    return embedding.translate(lower(encoder.preprocessor_, columns))
