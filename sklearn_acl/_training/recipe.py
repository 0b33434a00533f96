"""The encoder's training parameters, checked, and with every "auto" decided."""

from dataclasses import MISSING, dataclass, fields, replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import torch

from .._devices import choose_device
from .._memory import check_fits
from .._threat import Adversary
from .._validation import check_count, check_number, check_option, check_verbose
from .callbacks import read_callbacks
from .defaults import DEFAULTS, Defaults

_WIDTH = 32
# `layers_` writes the column maps out as a dense matrix, quadratic in the columns.
_MAX_MAPPED_FEATURES = 2_000
_SIZES = "Lower hidden_layer_sizes or n_components"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """See `AdversarialContrastiveEncoder` for what each field means."""

    backbone: Any
    hidden_layer_sizes: Any
    column_maps: bool | Literal["auto"]
    n_components: Any
    l1_lambda: Any
    noise: Any
    solver: str
    loss: str
    n_negatives: int | None
    positives: Any
    temperature: float
    attack_steps: Any
    attack_step_size: Any
    attack_start: str
    standardize: bool
    fit_intercept: bool
    max_iter: Any
    batch_size: Any
    learning_rate: Any
    schedule: str
    callbacks: list[Any]
    device: torch.device
    verbose: int
    # Set by `resolve`.
    n_classes: int = 0
    n_synthetic: int = 0
    budget_multiples: tuple[float, ...] = (1.0,)
    feature_signs: tuple[int, ...] | None = None  # from `monotonic_cst`

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> Self:
        params = params | {
            "device": choose_device(params["device"]),
            "callbacks": read_callbacks(params["callbacks"]),
        }
        names = [field.name for field in fields(cls) if field.default is MISSING]
        recipe = cls(**{name: params[name] for name in names})
        recipe._check_model()
        recipe._check_objective()
        recipe._check_optimiser()
        return recipe

    def resolve(
        self,
        adversary: Adversary,
        n_features: int,
        n_classes: int,
        n_synthetic: int,
        feature_signs: tuple[int, ...] | None,
    ) -> Self:
        """Decide every "auto", from the size of the data and the kind of threat.

        `n_synthetic` is the number of synthetic rows on offer.
        """
        recipe = replace(self, n_classes=n_classes, feature_signs=feature_signs)
        recipe = recipe._decide(positives="labels" if n_classes > 1 else "neighbors")
        if recipe.positives == "labels" and n_classes < 2:
            raise ValueError(
                'positives="labels" needs labels of at least 2 classes. Pass them as '
                'y, or use positives="neighbors" or "corruption".'
            )
        recipe = recipe._decide(
            loss="block" if recipe.positives == "labels" else "nt_xent"
        )
        recipe = recipe._decide_column_maps(adversary, n_features)
        recipe._check_monotone()
        defaults = recipe.defaults
        n_synthetic *= defaults.synthetic_weight > 0
        n_classes *= recipe.uses_labels
        recipe = replace(
            recipe, n_synthetic=n_synthetic, budget_multiples=defaults.budget_multiples
        )._decide(**defaults.for_data(adversary, n_features, n_classes, n_synthetic))
        n_batches = recipe.n_batches(adversary.table.n_rows)
        return recipe._decide(
            max_iter=defaults.n_epochs(adversary, n_batches),
            attack_step_size=1.0 if recipe.attack_steps == 1 else 0.75,
        )

    def for_probe(self, adversary: Adversary) -> Self:
        """Return the recipe of a linear probe on this recipe's embedding."""
        defaults = DEFAULTS["probe"]
        probe = replace(
            self,
            loss="block",
            positives="labels",
            n_components="auto",
            n_negatives=None,
            l1_lambda=0.0,
            solver=defaults.solver,
            learning_rate=defaults.learning_rate,
            schedule="one_cycle",
            batch_size=defaults.batch_size,
            callbacks=[],
        )
        n_batches = probe.n_batches(adversary.table.n_rows)
        return replace(probe, max_iter=defaults.n_epochs(adversary, n_batches))

    def check_size(self, n_rows: int, n_features: int) -> None:
        """Refuse a fit that needs a huge dense matrix, before any work is done."""
        widths = *self.hidden_widths, self.width
        check_fits(
            (widths[0], n_features),
            "The first layer",
            "Lower its width (hidden_layer_sizes, or n_components for the linear "
            "backbone) or the number of columns.",
        )
        for shape in pairwise(widths):
            check_fits(shape, "A layer", f"{_SIZES}.")
        check_fits(
            (self.width, self.width),
            "The embedding's covariance",
            "Lower n_components, or the number of classes.",
        )
        size = -(-n_rows // self.n_batches(n_rows))
        n_keys = self.n_classes if self.contrasts_classes else size
        check_fits((size, max(n_features, n_keys)), "A batch", "Lower batch_size.")
        check_fits((size, max(widths)), "A layer's output", f"{_SIZES}, or batch_size.")
        if self.uses_labels:
            check_fits(
                (n_rows, self.n_classes),
                "The rows' class probabilities",
                "Lower the number of classes or rows, or leave y out.",
            )

    def n_batches(self, n_rows: int) -> int:
        """Batches are of even size, and never of one row, which has no negative."""
        return min(-(-n_rows // self.batch_size), n_rows // 2)

    @property
    def has_module(self) -> bool:
        """Whether the backbone is the user's own."""
        return callable(self.backbone)

    @property
    def contrasts_classes(self) -> bool:
        return self.loss == "block" and self.positives == "labels"

    @property
    def reads_out(self) -> bool:
        """Whether the output is shaped for a head. `theory` needs it as trained."""
        return self.contrasts_classes or (
            self.n_classes > 1 and self.fit_intercept and self._is_nt_xent
        )

    @property
    def has_plateaus(self) -> bool:
        """Whether the output is one score, which need not be affine."""
        is_score = self.reads_out and self.n_classes == 2 and self.n_outputs == 1
        return is_score and self.fit_intercept and self.backbone != "linear"

    @property
    def sharpens(self) -> bool:
        """Whether the readout may enlarge the trained logits."""
        return (
            self.contrasts_classes and self.n_classes > 2 and self.backbone != "linear"
        )

    @property
    def uses_labels(self) -> bool:
        return self.reads_out or self.positives == "labels"

    @property
    def is_cosine(self) -> bool:
        """Whether the loss compares unit vectors. Those of one dimension are ±1."""
        return self._is_nt_xent and self.n_components != 1

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        sizes = self.hidden_layer_sizes
        sizes = tuple(sizes) if hasattr(sizes, "__iter__") else (sizes,)
        return sizes if self.backbone == "mlp" else ()

    @property
    def width(self) -> int:
        """The width of the embedding, which a readout may then narrow."""
        roomy = max(_WIDTH, self.n_classes)
        if self.n_components == "auto":
            return roomy
        narrows = self.contrasts_classes and not self.has_module
        if narrows and self.n_components >= self.n_classes - 1:
            return max(roomy, self.n_components)
        return self.n_components

    @property
    def n_outputs(self) -> int:
        """The width of a readout."""
        if self.n_components != "auto":
            return self.n_components
        return self.n_classes - 1 if self.contrasts_classes else self.width

    @property
    def balance(self) -> float:
        """See `ClassSampler`."""
        return self._class_defaults.balance

    @property
    def defaults(self) -> Defaults:
        if self.contrasts_classes:
            return self._class_defaults
        return DEFAULTS["no labels" if self._is_label_free else "pairs"]

    @property
    def _class_defaults(self) -> Defaults:
        if self.backbone == "linear":
            return DEFAULTS["linear"]
        if self.n_classes == 2:
            return DEFAULTS["two classes"]
        return DEFAULTS[
            "many classes" if self.n_classes > 4 else "three or four classes"
        ]

    @property
    def _is_nt_xent(self) -> bool:
        return self.loss in ("nt_xent", "block") and not self.contrasts_classes

    @property
    def _is_label_free(self) -> bool:
        return self._is_nt_xent and not self.uses_labels and self.backbone == "mlp"

    def _decide(self, **choices: Any) -> Self:
        undecided = (name for name in choices if _is_auto(getattr(self, name)))
        return replace(self, **{name: choices[name] for name in undecided})

    def _decide_column_maps(self, adversary: Adversary, n_features: int) -> Self:
        needs = {
            'backbone="mlp"': self.backbone == "mlp",
            "fit_intercept=True": self.fit_intercept,
            "the ℓ∞ norm": adversary.threat.norm == np.inf,
            f"at most {_MAX_MAPPED_FEATURES:,} features": (
                n_features <= _MAX_MAPPED_FEATURES
            ),
        }
        unmet = [need for need, is_met in needs.items() if not is_met]
        is_wanted = self.reads_out or self._is_label_free
        recipe = self._decide(column_maps=is_wanted and not unmet)
        if recipe.column_maps and unmet:
            raise ValueError(
                f'column_maps=True needs {" and ".join(unmet)}. Use "auto" or False.'
            )
        return recipe

    def _check_monotone(self) -> None:
        needs = {
            "labels of two classes": self.n_classes == 2,
            "the block loss on labels": self.contrasts_classes,
            'backbone="mlp" or "linear"': not self.has_module,
            'n_components="auto" or 1': self.n_components in ("auto", 1),
        }
        unmet = [need for need, is_met in needs.items() if not is_met]
        if self.feature_signs and unmet:
            raise ValueError(f"monotonic_cst needs {' and '.join(unmet)}.")

    def _check_model(self) -> None:
        if not self.has_module:
            name = "backbone, unless a torch module or a callable,"
            check_option(self.backbone, name, ("mlp", "linear"))
        if not _is_auto(self.hidden_layer_sizes):
            for width in self.hidden_widths:
                check_count(width, "Each of hidden_layer_sizes")
            if self.backbone == "mlp" and not self.hidden_widths:
                raise ValueError('hidden_layer_sizes is empty; use backbone="linear".')
        check_option(self.column_maps, "column_maps", ("auto", True, False))
        self._check_unless_auto(check_count, "n_components")
        check_option(self.standardize, "standardize", (True, False))
        check_option(self.fit_intercept, "fit_intercept", (True, False))

    def _check_objective(self) -> None:
        check_option(
            self.loss, "loss", ("auto", "block", "nt_xent", "logistic", "hinge")
        )
        if not callable(self.positives):
            kinds = ("auto", "labels", "neighbors", "corruption")
            check_option(self.positives, "positives, unless callable,", kinds)
        if self.n_negatives is not None:
            check_count(self.n_negatives, "n_negatives, unless None,")
        self._check_unless_auto(check_number, "l1_lambda")
        self._check_unless_auto(check_number, "noise")
        check_number(self.temperature, "temperature", positive=True)
        self._check_unless_auto(check_count, "attack_steps")
        self._check_unless_auto(check_number, "attack_step_size", positive=True)
        starts = ("auto", "clean", "carried", "random")
        check_option(self.attack_start, "attack_start", starts)

    def _check_optimiser(self) -> None:
        self._check_unless_auto(check_count, "max_iter")
        self._check_unless_auto(check_count, "batch_size", minimum=2)
        self._check_unless_auto(check_number, "learning_rate", positive=True)
        check_option(self.solver, "solver", ("auto", "muon", "adam"))
        check_option(self.schedule, "schedule", ("one_cycle", "constant"))
        check_verbose(self.verbose)

    def _check_unless_auto(self, check: Any, name: str, **limits: Any) -> None:
        if not _is_auto(value := getattr(self, name)):
            check(value, f'{name}, unless "auto",', **limits)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
