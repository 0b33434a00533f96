"""The encoder's training parameters, checked, and with every "auto" decided."""

from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from .._devices import choose_device
from .._memory import check_fits
from .._validation import check_count, check_number, check_option, check_verbose

_UPDATES = 1000
_MAX_EPOCHS = 100
_WIDTH = 32
_NOISE = 0.5


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """See `AdversarialContrastiveEncoder` for what each field means."""

    backbone: str
    hidden_layer_sizes: Any
    n_components: Any
    l1_lambda: Any
    noise: Any
    solver: str
    loss: str
    n_negatives: int | None
    positives: Any
    temperature: float
    attack_steps: int
    attack_step_size: float
    attack_start: str
    standardize: bool
    fit_intercept: bool
    max_iter: Any
    batch_size: int
    learning_rate: float
    schedule: str
    callbacks: Any
    device: torch.device
    verbose: int

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> "Recipe":
        params = {**params, "device": choose_device(params["device"])}
        return cls(**{field.name: params[field.name] for field in fields(cls)})

    def __post_init__(self) -> None:
        self._check_model()
        self._check_objective()
        self._check_optimiser()

    def resolve(self, n_rows: int, n_features: int, n_classes: int) -> "Recipe":
        """Decide every "auto", from the size of the data alone."""
        recipe = self._decide(positives="labels" if n_classes > 1 else "neighbors")
        if recipe.positives == "labels" and n_classes < 2:
            raise ValueError(
                'positives="labels" needs labels of at least 2 classes. Pass them as '
                'y, or use positives="neighbors" or "corruption".'
            )
        recipe = recipe._decide(
            loss="block" if recipe.positives == "labels" else "nt_xent",
            max_iter=min(max(round(_UPDATES / self.n_batches(n_rows)), 1), _MAX_EPOCHS),
        )
        if recipe.contrasts_classes:
            recipe = recipe._decide(solver="muon", noise=_NOISE)
            l1_lambda = 0.4 * (n_features / n_classes) ** 0.5 / n_rows
        else:
            recipe, l1_lambda = recipe._decide(solver="adam", noise=0.0), 1e-4
        # On wide tables such as text, more than this drowns the loss's own gradient.
        return recipe._decide(l1_lambda=min(l1_lambda, 2 / n_features))

    def check_size(self, n_rows: int, n_features: int, n_classes: int) -> None:
        """Refuse a fit that needs a huge dense matrix, before any work is done."""
        check_fits(
            ((*self.hidden_widths, self.width(n_classes))[0], n_features),
            "The first layer",
            "Lower its width (hidden_layer_sizes, or n_components for the linear "
            "backbone) or the number of columns.",
        )
        size = -(-n_rows // self.n_batches(n_rows))
        n_keys = n_classes if self.contrasts_classes else size
        check_fits((size, max(n_features, n_keys)), "A batch", "Lower batch_size.")
        if self.positives == "labels":
            check_fits(
                (n_rows, n_classes),
                "The rows' class probabilities",
                'Lower the number of classes or rows, or use positives="neighbors".',
            )

    def width(self, n_classes: int) -> int:
        """Return the width of the embedding, which a readout may then narrow."""
        roomy = max(_WIDTH, n_classes)
        if self.n_components == "auto":
            return roomy
        if self.contrasts_classes and self.n_components >= n_classes - 1:
            return max(roomy, self.n_components)
        return self.n_components

    def n_batches(self, n_rows: int) -> int:
        """Batches are of even size, and never of one row, which has no negative."""
        return min(-(-n_rows // self.batch_size), n_rows // 2)

    @property
    def contrasts_classes(self) -> bool:
        return self.loss == "block" and self.positives == "labels"

    @property
    def is_cosine(self) -> bool:
        """Whether the loss compares unit vectors. Those of one dimension are ±1."""
        is_nt_xent = self.loss in ("nt_xent", "block") and not self.contrasts_classes
        return is_nt_xent and self.n_components != 1

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        sizes = self.hidden_layer_sizes
        sizes = tuple(sizes) if hasattr(sizes, "__iter__") else (sizes,)
        return sizes if self.backbone == "mlp" else ()

    def _decide(self, **choices: Any) -> "Recipe":
        undecided = (name for name in choices if getattr(self, name) == "auto")
        return replace(self, **{name: choices[name] for name in undecided})

    def _check_model(self) -> None:
        check_option(self.backbone, "backbone", ("mlp", "linear"))
        for width in self.hidden_widths:
            check_count(width, "Each of hidden_layer_sizes")
        if self.backbone == "mlp" and not self.hidden_widths:
            raise ValueError('hidden_layer_sizes is empty; use backbone="linear".')
        if self.n_components != "auto":
            check_count(self.n_components, 'n_components, unless "auto",')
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
        for name in ("l1_lambda", "noise"):
            if getattr(self, name) != "auto":
                check_number(getattr(self, name), f'{name}, unless "auto",')
        check_number(self.temperature, "temperature", positive=True)
        check_count(self.attack_steps, "attack_steps")
        check_number(self.attack_step_size, "attack_step_size", positive=True)
        check_option(self.attack_start, "attack_start", ("carried", "random"))

    def _check_optimiser(self) -> None:
        if self.max_iter != "auto":
            check_count(self.max_iter, 'max_iter, unless "auto",')
        check_count(self.batch_size, "batch_size", minimum=2)
        check_number(self.learning_rate, "learning_rate", positive=True)
        check_option(self.solver, "solver", ("auto", "muon", "adam"))
        check_option(self.schedule, "schedule", ("one_cycle", "constant"))
        check_verbose(self.verbose)
        if not isinstance(self.callbacks, list | tuple | None):
            raise ValueError(f"callbacks must be a list; got {self.callbacks!r}.")
