"""Refusals, which a caller may catch without also hiding bad input or a bug."""


class UnsupportedError(ValueError):
    """A step, a head or a threat cannot be attacked, certified or exported.

    Attributes
    ----------
    problem : str
        What is refused, and why.
    remedy : str
        What to do instead.
    reason : str
        The cause alone, to quote in another refusal.
    """

    def __init__(self, problem: str, remedy: str, reason: str | None = None) -> None:
        super().__init__(problem, remedy, reason)
        self.problem, self.remedy = problem, remedy
        self.reason = reason or problem.removesuffix(".")

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"
