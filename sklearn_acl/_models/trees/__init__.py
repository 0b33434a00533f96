"""Decision trees, forests and boosted trees, attacked and certified exactly.

`front` says which raw column each feature depends on, `grid` cuts those columns where
a split changes its answer, `reach` and `prune` keep what a row can get to, `search`
has `solver` find the worst of it, and `model` turns that into answers.
Where a feature mixes columns, `smoothed` and `inexact` go on without a proof.
"""
