"""An attack that only calls the model."""

from dataclasses import dataclass, field

from .._validation import check_count, check_verbose


@dataclass(frozen=True, kw_only=True)
class QueryAttack:
    """Attack any classifier by random search, without a gradient.

    Each query redraws some of a row's cells, mostly to the ends of their range, and
    keeps the result if the model does no better on it. The share that is redrawn
    shrinks from all the cells to about one. Under ℓ1 and ℓ2 it first spends the whole
    budget on each column in turn, and later shifts it between columns.

    With the same effort it is weaker than `GradientAttack`, the more so the wider the
    table, so it is no model's default.

    Parameters
    ----------
    n_queries : int, default=500
        Edits that the model scores per row. One call to it may carry several.
    random_state : int, default=0
        The seed of the search.
    verbose : int, default=0
        Whether to show a progress bar, on stderr.
    """

    n_queries: int = 500
    random_state: int = 0
    verbose: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        check_count(self.n_queries, "n_queries")
        check_count(self.random_state, "random_state", minimum=0)
        check_verbose(self.verbose)
