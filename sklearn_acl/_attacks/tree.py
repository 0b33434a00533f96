"""The default attack on trees, which is exact."""

from dataclasses import dataclass, field

from .._validation import check_count, check_verbose


@dataclass(frozen=True, kw_only=True)
class TreeAttack:
    """Find each row's worst legal edit for a tree, a forest or boosted trees.

    It prunes the leaves that a row cannot reach, searches greedily among the rest, and
    bounds the worst score by Lagrangian relaxation and branching. Where the search and
    the bound still disagree, HiGHS solves an integer program (Kantchelian et al. 2016).

    The effort is counted in steps, so results repeat. A row that is neither broken
    nor proven safe when it runs out counts as correct under attack and as not
    certified, and a warning gives the number of such rows.

    It needs the extra `trees`.

    Parameters
    ----------
    n_steps : int, default=120
        Steps that tighten each row's bound, before branching and as many after. A row
        that can reach over 1,000 leaves gets fewer, in proportion.
    max_nodes : int, default=200
        Branch-and-bound nodes in each integer program; 0 solves none.
    max_leaves : int, default=3000
        The largest program, in leaves that can still matter, that is solved to
        settle a row's class. One whose bound is loose counts as larger.
    max_score_leaves : int, default=150
        The largest that is solved only for the exact worst score, which AUC reads.
        Beyond it, the attack gives the worst score found and a certificate its bound.
    n_queries : int, default=2000
        Calls to the model per row where no exact search exists: after a step that
        mixes columns, or if the trees read a derived column. For added words it is
        the number of words that a beam search chooses from, besides the row's own.
    verbose : int, default=0
        Whether to show a progress bar, on stderr.
    """

    n_steps: int = 120
    max_nodes: int = 200
    max_leaves: int = 3000
    max_score_leaves: int = 150
    n_queries: int = 2000
    verbose: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        for name in ("n_steps", "max_nodes", "max_leaves", "max_score_leaves"):
            check_count(getattr(self, name), name, minimum=0)
        check_count(self.n_queries, "n_queries")
        check_verbose(self.verbose)
