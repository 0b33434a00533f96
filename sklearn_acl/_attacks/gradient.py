"""The default attack: projected gradient ascent through the translated estimator."""

from dataclasses import dataclass, field

from .._validation import check_count, check_verbose


@dataclass(frozen=True, kw_only=True)
class GradientAttack:
    """Attack a model through its gradient, or in closed form where there is one.

    It runs projected gradient descent (PGD) on the logit margin: from the clean row,
    towards the nearest rival classes, and from other starts, most of them spent on the
    rows that only just held. Secants stand in for the gradient where a step is flat.
    Under ℓ1 and ℓ2 it also starts from the best edits of one, two and a few columns.
    It then tries the category switches, and refines the best point that it met. Under
    ℓ1 and ℓ2 most stages try a sample of the rows first, and go on only where they pay.

    For a linear Pipeline, accuracy and binary AUC are the exact worst case whatever the
    settings, if the threat has a closed form. Where the encoder comes before a head
    with no gradient, the head's answers choose the way that the embedding is taken.

    Parameters
    ----------
    n_steps : int, default=8
        Gradient steps in each run.
    n_restarts : int, default=2
        Runs from other starts than the clean row. Under ℓ1 and ℓ2, the number of
        sparse starts grows with it too; 0 turns them off.
    n_targets : int, default=3
        With three classes or more, how many rival classes get a run of their own.
    random_state : int, default=0
        The seed of the random starts.
    verbose : int, default=0
        Whether to show a progress bar, on stderr.
    """

    n_steps: int = 8
    n_restarts: int = 2
    n_targets: int = 3
    random_state: int = 0
    verbose: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        check_count(self.n_steps, "n_steps")
        for name in ("n_restarts", "n_targets", "random_state"):
            check_count(getattr(self, name), name, minimum=0)
        check_verbose(self.verbose)
