"""Refusals, which a caller may catch without also hiding bad input or a bug."""


class UnsupportedError(ValueError):
    """A step, a head or a threat cannot be attacked, certified or exported.

    Attributes
    ----------
    problem : str
        What is refused, and why.
    remedy : str
        What to do instead.
    """

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"
