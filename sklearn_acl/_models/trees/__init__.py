"""Decision trees, forests and boosted trees, attacked and certified exactly.

`front` says which raw column each feature depends on, `axes` cuts those columns where
a split changes its answer, and `grid` restates the splits in those terms. `reach` and
`prune` keep what a row can get to, and `search` has `solver` find the worst of it.
Where a feature mixes columns, `inexact` goes on without a proof.
"""
