"""The public transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._table import Table, as_container, has_categories, take_rows
from .._threat import Adversary, ThreatModel
from .._training import Embedding, Inputs, Recipe, spread, train
from .._translate import Columns, lower, translate
from .._validation import check_count, check_number, draw_seed
from .preprocessing import NUMERIC_ROWS, check_features, fit_preprocessor
from .reference import keep_rows
from .saved import Versioned
from .supervision import Supervision, is_continuous

_AUTO_EPSILON = 0.1
_NUMBERS_ONLY = (
    "By itself the encoder reads only numbers. If X holds strings or gaps, give it a "
    "ColumnTransformer or an imputer as preprocessor=, not as an earlier step, so that "
    "the threat still speaks of raw columns."
)


class AdversarialContrastiveEncoder(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Versioned
):
    """Learn an embedding that holds up when someone edits the input.

    It minimises a contrastive loss whose anchors are attacked by projected gradient
    ascent, plus λ times the ℓ1 norm of the first layer (Wen et al., IJCAI 2024). It
    works with all labels, a few or none. With labels, the output is shaped so that a
    default ``LogisticRegression()`` directly after it inherits the robustness.

    Parameters
    ----------
    backbone : {"mlp", "linear"}, default="mlp"
        With "linear", `transform` is exactly affine.
    hidden_layer_sizes : tuple of int, default=(256, 128)
        The widths of the MLP's ReLU layers.
    n_components : int or "auto", default="auto"
        The width of the output. "auto" may choose it from the labels.
    epsilon : float or "auto", default="auto"
        The attacker's budget in training, in the units of `X` times the threat's
        `scale`; 0 is plain contrastive learning. "auto" is 0.1 times that scale, or
        0.1 of each column's standard deviation if there is none.
    threat : ThreatModel, default=None
        By default, an unbounded ℓ∞ ball.
    l1_lambda : float or "auto", default="auto"
        The paper's λ, on the first layer's weights as trained. "auto" is
        0.4 √(n_features / n_classes) / n_samples for the block loss, else 1e-4, and
        never over 2 / n_features.
    preprocessor : transformer, default=None
        Cloned, fitted and trained through, so that `epsilon` and `threat` speak of
        raw columns.
    loss : {"auto", "block", "nt_xent", "logistic", "hinge"}, default="auto"
        "block" contrasts an anchor with the mean of each class, and is what "auto"
        means when labels give the positives; with other positives it equals
        "nt_xent", SimCLR's loss. "logistic" and "hinge" are those of the paper's
        theorems, on embeddings that are not normalised.
    n_negatives : int, default=None
        The paper's k. None uses the whole batch, or every other class.
    positives : {"auto", "labels", "neighbors", "corruption"} or callable
        What an anchor is pulled towards: its class, one of its ten nearest rows, or
        a copy with 30% of its cells redrawn. "auto", the default, is "labels" if `y`
        has two classes or more, else "neighbors". A callable takes a batch of rows
        and returns one view of each; if it has an `rng` parameter, it is handed a
        numpy generator that follows `random_state`.
    temperature : float, default=0.3
        Of the "nt_xent" loss.
    attack_steps : int, default=2
        Gradient steps of the attack in each update.
    attack_step_size : float, default=0.75
        As a share of the budget.
    attack_start : {"carried", "random"}, default="carried"
        "carried" starts from the row's perturbation in the last epoch. A table of
        over 2²⁶ cells starts at random all the same, to save memory.
    noise : float or "auto", default="auto"
        Gaussian noise on the anchors, as a share of the budget. "auto" is 0.5 for
        the block loss, else 0.
    standardize : bool, default=True
        Whether to scale the columns internally. It never changes ε's units.
    fit_intercept : bool, default=True
        Whether the layers have biases, and standardising also centres.
    unlabeled : object, default=None
        The value in `y` that means "no label", such as -1. NaN and None always do.
    class_weight : dict or "balanced", default=None
        Give the classifier that follows the same value.
    max_reference_rows : int, default=10_000
        How many labelled training rows to keep for the gap scorer. They travel in a
        pickle: see `forget_training_rows`.
    max_iter : int or "auto", default="auto"
        Epochs. "auto" makes about 1,000 updates, in 1 to 100 epochs.
    batch_size : int, default=128
        The most rows in an update.
    solver : {"auto", "muon", "adam"}, default="auto"
        "auto" is Muon for the block loss, else Adam.
    learning_rate : float, default=5e-3
        The peak rate. Muon's steps, which have unit norm, are ten times that long.
    schedule : {"one_cycle", "constant"}, default="one_cycle"
    callbacks : list of skorch callbacks, default=None
        They are copied, and can watch "train_loss".
    device : str or torch.device, default="cpu"
        Where to train, such as "cuda"; "auto" takes a GPU if there is one. Gradient
        attacks on the model use that GPU too, where it exists. The fitted encoder is
        numpy, and `transform` runs on the CPU.
    random_state : int, generator or None, default=None
    verbose : int, default=0
        Whether to show progress bars, with the latest loss, on stderr.

    Attributes
    ----------
    layers_ : list of (weight, bias)
        Affine layers with ReLU between them. The first reads the input, or the
        preprocessor's output, in its own units.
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
    preprocessor_ : fitted transformer or None
    reference_rows_ : tuple of (X, y, weights), or None
    n_features_in_, feature_names_in_
        As in scikit-learn.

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

    def __init__(
        self,
        *,
        backbone: str = "mlp",
        hidden_layer_sizes: tuple[int, ...] = (256, 128),
        n_components: int | str = "auto",
        epsilon: float | str = "auto",
        threat: ThreatModel | None = None,
        l1_lambda: float | str = "auto",
        preprocessor: Any = None,
        loss: str = "auto",
        n_negatives: int | None = None,
        positives: Any = "auto",
        temperature: float = 0.3,
        attack_steps: int = 2,
        attack_step_size: float = 0.75,
        attack_start: str = "carried",
        noise: float | str = "auto",
        standardize: bool = True,
        fit_intercept: bool = True,
        unlabeled: Any = None,
        class_weight: Any = None,
        max_reference_rows: int = 10_000,
        max_iter: int | str = "auto",
        batch_size: int = 128,
        solver: str = "auto",
        learning_rate: float = 5e-3,
        schedule: str = "one_cycle",
        callbacks: Any = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.backbone = backbone
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_components = n_components
        self.epsilon = epsilon
        self.threat = threat
        self.l1_lambda = l1_lambda
        self.preprocessor = preprocessor
        self.loss = loss
        self.n_negatives = n_negatives
        self.positives = positives
        self.temperature = temperature
        self.attack_steps = attack_steps
        self.attack_step_size = attack_step_size
        self.attack_start = attack_start
        self.noise = noise
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.unlabeled = unlabeled
        self.class_weight = class_weight
        self.max_reference_rows = max_reference_rows
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.solver = solver
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the encoder.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numbers without gaps or, with a `preprocessor`, whatever that accepts.
        y : array-like of shape (n_samples,), default=None
            Class labels. NaN, None and `unlabeled` mark rows that have none.

        Returns
        -------
        self
        """
        recipe = Recipe.from_params(self.get_params(deep=False))
        check_count(self.max_reference_rows, "max_reference_rows", minimum=0)
        seed = draw_seed(self.random_state)
        X = as_container(X)
        table = self._read(X)
        # A stand-in hears any complaint about the columns' names before training.
        validate_data(BaseEstimator(), X, skip_check_array=True)
        if recipe.positives not in ("auto", "labels") and is_continuous(y):
            y = None  # a regressor's target, which these positives do not need
        supervision = Supervision.read(y, table.n_rows, self.unlabeled)
        preprocessor, features = self._preprocess(table, supervision)
        adversary = self._adversary(table)
        sizes = *features.shape, len(supervision.classes)
        recipe = recipe.resolve(*sizes)
        recipe.check_size(*sizes)
        inputs = Inputs(adversary, preprocessor, features, recipe)
        weights = supervision.class_weights(self.class_weight)
        attacked = supervision.attacked(adversary)
        reference_rows = keep_rows(
            X, supervision.labeled, supervision.y, self.max_reference_rows, seed
        )
        # Bad input has cost nothing so far. From here, a fit that stops must not leave
        # the last model behind Pipeline steps that have already been refitted.
        self._forget_fit()
        embedding, loss_curve = train(
            recipe, inputs, supervision.labels, weights, attacked, seed
        )
        validate_data(self, X, skip_check_array=True)
        self.loss_curve_ = loss_curve
        self.preprocessor_ = preprocessor
        self.epsilon_ = adversary.budget
        self.labels_seen_ = supervision.classes
        self.loss_, self.positives_ = recipe.loss, recipe.positives
        self.l1_lambda_ = recipe.l1_lambda
        self.n_iter_ = len(self.loss_curve_)
        self.n_components_ = len(embedding.layers[-1][1])
        self.reference_rows_ = reference_rows
        self.normalize_, self.layers_ = embedding.normalize, embedding.layers
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Embed rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        embedding : ndarray of float64, shape (n_samples, n_components_)
        """
        check_is_fitted(self)
        if self.preprocessor_ is None:
            X = validate_data(self, as_container(X), reset=False, **NUMERIC_ROWS)
        else:
            validate_data(self, X, reset=False, skip_check_array=True)
            X = check_features(self.preprocessor_.transform(X))
        return Embedding(self.layers_, self.normalize_)(X)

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
        return hasattr(self, "layers_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _forget_fit(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _only_layer(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        if len(self.layers_) > 1:
            raise AttributeError('Only backbone="linear" is affine; see layers_.')
        return self.layers_[0]

    def _read(self, X: Any) -> Table:
        if self.preprocessor is not None:
            return Table(X)
        try:
            rows = check_array(
                X, estimator=self, input_name="X", ensure_min_samples=2, **NUMERIC_ROWS
            )
        except ValueError as error:
            error.add_note(_NUMBERS_ONLY)
            raise
        # Categories that are numbers stay categories, as they do in scoring.
        table = Table(X if has_categories(X) else rows)
        table.names = list(X.columns) if hasattr(X, "columns") else None
        return table

    def _adversary(self, table: Table) -> Adversary:
        if isinstance(self.epsilon, str) and self.epsilon == "auto":
            adversary = Adversary(
                self.threat, table, _AUTO_EPSILON, spread(table.cells)[1]
            )
        else:
            check_number(self.epsilon, 'epsilon, unless "auto",')
            adversary = Adversary(self.threat, table, float(self.epsilon))
        adversary.check_within_bounds()
        return adversary

    def _preprocess(self, table: Table, supervision: Supervision) -> tuple[Any, Any]:
        """Return the fitted preprocessor, if any, and the features to train on."""
        if self.preprocessor is None:
            return None, check_features(table.X) if table.levels else table.cells
        preprocessor = fit_preprocessor(self.preprocessor, table, supervision)
        features = preprocessor.transform(take_rows(table.X))
        return preprocessor, check_features(features, min_rows=2)


@translate.register(AdversarialContrastiveEncoder)
def _translate(encoder: AdversarialContrastiveEncoder, columns: Columns) -> Columns:
    check_is_fitted(encoder)
    columns = lower(encoder.preprocessor_, columns)
    for depth, layer in enumerate(encoder.layers_):
        columns = (columns.through("relu") if depth else columns).affine(*layer)
    return columns.normalize() if encoder.normalize_ else columns
