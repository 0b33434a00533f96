"""The default attack: projected gradient ascent through the translated estimator."""

from dataclasses import dataclass, field

from .._validation import check_count, check_verbose


@dataclass(frozen=True, kw_only=True)
class GradientAttack:
    """Attack a model through its gradient, or in closed form where there is one.

    It ascends the logit margin with a step that adapts to each row: from the clean
    row, towards the nearest rival classes, and from random starts, most of them spent
    on the rows that only just held. It then tries the category switches in turn, and
    refines the best point that it met. For a linear Pipeline, accuracy and binary AUC
    are the exact worst case, whatever the settings.

    Parameters
    ----------
    n_steps : int, default=8
        Gradient steps in each run.
    n_restarts : int, default=2
        Runs from a random start, beside the one from the clean row.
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
