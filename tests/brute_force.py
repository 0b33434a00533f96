"""Every legal edit of a small table, worked out in pandas alone, and the worst of them.

A threat is the dict of its fields, with columns by name. Edits carry the index of the
row that they come from.
"""

from itertools import product

import numpy as np
import pandas as pd

_TOLERANCE = 1e-9


def legal_edits(X, epsilon, fields, n_points=4, formulas=None):
    """List each row's legal edits: all of them, if every number that slides is whole.

    Other numbers take `n_points` values on each side. `formulas` maps the text of a
    derived column to a function of a frame, where `DataFrame.eval` cannot read it.
    """
    X = pd.DataFrame(X).reset_index(drop=True)
    radii = epsilon * _scales(X, fields)
    rows, cells = [], []
    for row, clean in enumerate(X.to_dict("records")):
        options = [
            _values(column, cell, radii.get(column, {}).get(row, 0), fields, n_points)
            for column, cell in clean.items()
        ]
        for values in product(*options):
            for levels in product(*fields.get("one_hot", ())):
                groups = zip(fields.get("one_hot", ()), levels, strict=True)
                hot = {c: float(c == level) for group, level in groups for c in group}
                cells.append(dict(zip(clean, values, strict=True)) | hot)
                rows.append(row)
    edits = pd.DataFrame(cells).astype(X.dtypes.drop(radii.columns).to_dict())
    edits = edits.assign(**_derived(edits, fields, formulas)).set_axis(rows)
    return edits[is_legal(X.loc[rows], edits, epsilon, fields, formulas)]


def is_legal(clean, moved, epsilon, fields, formulas=None):
    """Check rows against the clean ones that they stand beside."""
    clean, moved = (pd.DataFrame(X).reset_index(drop=True) for X in (clean, moved))
    is_gap, was_gap = moved.isna(), clean.isna()
    changed = (moved.astype(object) != clean.astype(object)) & ~(is_gap & was_gap)
    scales = _scales(clean, fields)
    numbers, derived = list(scales), _derived(moved, fields, formulas)
    moves = (moved[numbers] - clean[numbers]).fillna(0)
    sizes = (moves / scales).where(moves != 0, 0)
    rules = [
        (moves[fields.get("increase_only", [])] >= 0).all(axis=1),
        (moves[fields.get("decrease_only", [])] <= 0).all(axis=1),
        (moves[fields.get("integer", [])] % 1 == 0).all(axis=1),
    ]
    for sign, ends in zip((-1, 1), fields.get("bounds", ({}, {})), strict=True):
        for column, end in ends.items():  # a cell that is outside may move inwards
            limit = np.maximum(sign * clean[column], sign * end)
            rules.append(~(sign * moved[column] > limit + _TOLERANCE))

    switched = {}
    for column in clean:
        is_new = (
            changed[column] & (is_gap | was_gap)[column]
            if column in numbers
            else changed[column]
        )
        if column in derived or any(column in g for g in fields.get("one_hot", ())):
            continue
        allowed = is_gap[column] & (column in fields.get("blank", ()))
        allowed |= ~was_gap[column] & moved[column].isin(
            fields.get("categories", {}).get(column, [])
        )
        if column in fields.get("fill", {}):
            allowed |= was_gap[column] & moved[column].between(*fields["fill"][column])
        rules.append(~is_new | allowed)
        switched[column] = is_new
    for group in fields.get("one_hot", ()):
        switched[group[0]] = changed[group].any(axis=1)
        rules += [moved[group].isin([0, 1]).all(axis=1), moved[group].sum(axis=1) == 1]
    for column, cost in fields.get("category_cost", {}).items():
        sizes[f"switch {column}"] = switched[column] * float(cost)
    most = fields.get("max_category_changes")
    rules.append(sum(switched.values()) <= (np.inf if most is None else most))

    for column, value in derived.items():
        rules.append(np.isfinite(value) & np.isclose(moved[column], value))
    for constraint in fields.get("constraints", ()):
        left, sign, right = constraint.partition("<=" if "<=" in constraint else ">=")
        excess = f"{left} - ({right})" if sign == "<=" else f"{right} - ({left})"
        rules.append(
            moved.eval(excess) <= clean.eval(excess).clip(lower=0) + _TOLERANCE
        )
    size = np.linalg.norm(sizes.assign(none=0.0), fields.get("norm", np.inf), axis=1)
    rules += [size <= epsilon + _TOLERANCE, ~changed.any(axis=1) | (epsilon > 0)]
    return np.all(rules, axis=0)


def worst_case(model, edits, y, score=None, convert=lambda frame: frame):
    """Return the rows that survive all their edits, and each one's worst scores.

    Those are the lowest for a row's own class, and the highest for any other.
    """
    rows, y, X = edits.index.to_numpy(), np.asarray(y), convert(edits)
    survives = pd.Series(model.predict(X) == y[rows]).groupby(rows).all().to_numpy()
    scores = (score or ranking_method(model))(X).reshape(len(rows), -1)
    scores = scores[:, -1:] if len(model.classes_) == 2 else scores
    signs = own_signs(model, y)
    return survives, signs * pd.DataFrame(signs[rows] * scores).groupby(
        rows
    ).min().to_numpy()


def ranking_method(model):
    """Return the method that scikit-learn's AUC reads."""
    margins_first = len(model.classes_) == 2 or not hasattr(model, "predict_proba")
    if margins_first and hasattr(model, "decision_function"):
        return model.decision_function
    return model.predict_proba


def own_signs(model, y):
    """Return 1 where a column of scores is for the row's own class, and else -1."""
    classes = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
    return np.where(np.asarray(y)[:, None] == classes, 1, -1)


def _scales(X, fields):
    """Return the scale of each cell of the columns that slide."""
    held = [
        c
        for name in ("immutable", "categories", "derived")
        for c in fields.get(name, ())
    ]
    held += [column for group in fields.get("one_hot", ()) for column in group]
    numbers = X.select_dtypes("number").drop(columns=held, errors="ignore")
    default = 0 if {"scale", "relative"} & set(fields) else 1
    fixed = [fields.get("scale", {}).get(column, default) for column in numbers]
    shares = [fields.get("relative", {}).get(column, 0) for column in numbers]
    return numbers.abs().fillna(0) * shares + fixed


def _values(column, cell, radius, fields, n_points):
    """List what one cell may become, if nothing else moves. Some may be illegal."""
    is_whole = column in fields.get("integer", ())
    if pd.isna(cell):
        low, high = fields.get("fill", {}).get(column, (1, 0))
        if is_whole or low > high:
            return [cell, *np.arange(low, high + 1.0)]
        return [cell, *np.linspace(low, high, 2 * n_points + 1)]
    values = [cell, *fields.get("categories", {}).get(column, ())]
    if radius:
        n_steps = int(radius + _TOLERANCE) if is_whole else n_points
        values += [
            *cell
            + np.arange(-n_steps, n_steps + 1) * (1 if is_whole else radius / n_points)
        ]
        ends = [end[column] for end in fields.get("bounds", ()) if column in end]
        values += [end for end in ends if abs(end - cell) <= radius]
    return [*dict.fromkeys(values), *[np.nan] * (column in fields.get("blank", ()))]


def _derived(X, fields, formulas):
    with np.errstate(all="ignore"):
        return {
            column: formulas[text](X) if formulas else X.eval(text)
            for column, text in fields.get("derived", {}).items()
        }
