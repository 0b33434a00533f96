"""Without a preprocessor, the encoder takes a table as people have it."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV

from sklearn_acl import (
    ThreatModel,
    adversarial_examples,
    certify,
    make_adversarial_scorer,
    make_gap_scorer,
    to_onnx,
)
from sklearn_acl._estimators import DefaultPreprocessor

from ..helpers import blobs, encoder, orders, orders_preprocessor, pipeline

ORDERS, y = orders(200)
RAW = ORDERS.assign(
    customer=[f"secret-{i // 2}" for i in range(200)],
    note=["secret, and said twice"] * 3 + [f"secret {i}" for i in range(197)],
    order_id=np.argsort(np.argsort(y)),
    opened=pd.date_range("2024-01-01", periods=200),
    typed_day=["31/01/2024", "01/02/2024"] * 100,
    empty=np.nan,
)
FEW = RAW[:40]


@cache
def model():
    return pipeline().fit(RAW, y)


def test_each_column_is_shown_with_what_it_was_taken_for():
    assert model()[0].column_kinds_ == {
        **dict.fromkeys(["amount", "items", "age", "is_new"], "number"),
        **dict.fromkeys(["country", "channel"], "category"),
        **dict.fromkeys(["customer", "note", "order_id"], "identifier or text"),
        **dict.fromkeys(["opened", "typed_day"], "date"),
        "empty": "empty",
    }
    assert b"secret" not in pickle.dumps(model())


def test_the_features_are_those_that_pandas_would_make():
    numbers = ORDERS[["amount", "items", "age", "is_new"]].astype(float)
    expected = pd.concat(
        [
            numbers.fillna(numbers.median()),
            ORDERS["age"].isna().rename("missingindicator_age"),
            pd.get_dummies(ORDERS[["country"]]),
            pd.get_dummies(ORDERS[["channel"]], dummy_na=True),
        ],
        axis=1,
    )
    preprocessor = model()[0].preprocessor_
    np.testing.assert_array_equal(preprocessor.transform(RAW), expected.astype(float))
    assert preprocessor.get_feature_names_out().tolist() == list(expected)


def as_polars(rows):
    return pl.DataFrame(rows.astype(object).where(rows.notna(), None).to_dict("list"))


FORMS = {
    "nullable": lambda rows: rows.convert_dtypes(),
    "objects": lambda rows: rows.astype(object).where(rows.notna(), None),
    "empty strings": lambda rows: rows.assign(
        channel=rows["channel"].astype(object).fillna("")
    ),
    "categories": lambda rows: rows.astype({"country": "category", "note": "category"}),
    "polars": as_polars,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_trains_and_predicts_alike(form):
    rows, expected = FORMS[form](RAW), model().predict_proba(RAW)
    np.testing.assert_allclose(model().predict_proba(rows), expected)
    np.testing.assert_allclose(pipeline().fit(rows, y).predict_proba(RAW), expected)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("column", ["amount", "channel", "country", "is_new"])
def test_one_row_with_a_gap_is_read_as_in_its_table(library, column):
    rows = FEW.assign(**{column: FEW[column].mask(np.arange(40) == 0)})
    record = rows.iloc[0].to_dict() | {column: None}
    np.testing.assert_allclose(
        model().predict_proba(library.DataFrame([record])),
        model().predict_proba(rows)[:1],
    )


@pytest.mark.parametrize("preprocessor", [None, orders_preprocessor()])
def test_columns_are_found_by_name(preprocessor):
    fitted = pipeline(preprocessor=preprocessor).fit(ORDERS, y)
    other = ORDERS.assign(extra=1.5).iloc[:, ::-1]
    np.testing.assert_allclose(
        fitted.predict_proba(other), fitted.predict_proba(ORDERS)
    )
    threat = ThreatModel(categories={"country": ["de", "fr"]})
    first, second = (
        certify(fitted, rows[:40], y[:40], epsilon=0.1, threat=threat).certified
        for rows in (other, ORDERS)
    )
    assert 0 < first.sum() < 40
    np.testing.assert_array_equal(first, second)
    with pytest.raises(ValueError, match=r"missing.*'age'"):
        fitted.predict(ORDERS.rename(columns={"age": "age "}))


@pytest.mark.parametrize("form", ["nullable", "empty strings", "polars"])
def test_switches_are_attacked_and_certified_as_brute_force_finds(form):
    levels = ["de", "fr", "uk"]
    threat = ThreatModel(
        immutable=["amount", "items", "age", "is_new", "order_id", "empty"],
        categories={"country": levels},
    )
    versions = [model().predict(FEW.assign(country=level)) for level in levels]
    survives = (np.array(versions) == y[:40]).all(axis=0)
    rows, attacker = FORMS[form](FEW), {"epsilon": 1, "threat": threat}
    moved = adversarial_examples(model(), rows, y[:40], **attacker)
    np.testing.assert_array_equal(model().predict(moved) == y[:40], survives)
    certified = certify(model(), rows, y[:40], **attacker).certified
    assert certified.any()
    assert not (certified & ~survives).any()


def test_rare_and_new_levels_raise_no_feature_unless_the_threat_lists_them():
    rows = ORDERS.assign(country=["ch", "at", *ORDERS["country"][2:]])
    threat = ThreatModel(categories={"country": ["de", "at"]})
    preprocessor = encoder(threat=threat).fit(rows, y).preprocessor_
    names = preprocessor.get_feature_names_out().astype(str)
    is_country = np.char.startswith(names, "country")
    assert [name[-2:] for name in names[is_country]] == ["at", "de", "fr", "uk"]
    features = preprocessor.transform(rows[:3].assign(country=["ch", "at", "new"]))
    assert features[:, is_country].sum(axis=1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_numbers_with_gaps_train_as_behind_an_imputer(convert):
    X, labels = blobs()
    X[::7, 1] = np.nan
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    np.testing.assert_allclose(
        encoder().fit_transform(convert(X), labels),
        encoder(preprocessor=imputer).fit_transform(convert(X), labels),
    )


def test_complete_numbers_get_no_preprocessor_and_a_later_gap_is_named():
    rows = ORDERS[["amount", "items", "is_new"]]
    fitted = encoder().fit(rows, y)
    assert fitted.preprocessor_ is None
    assert fitted.column_kinds_ == dict.fromkeys(rows, "number")
    with pytest.raises(ValueError, match=r"NaN .* column 'items'.*SimpleImputer"):
        fitted.transform(rows.assign(items=np.nan))


@pytest.mark.parametrize("level", ["DE", " de", "de\xa0", "de.", "ｄｅ"])
def test_a_level_that_is_spelt_another_way_is_pointed_out(level):
    rows = RAW.assign(country=[level] * 5 + list(RAW["country"][5:]))
    with pytest.warns(UserWarning, match="'country' .* unknown level and not as 'de'"):
        model().predict(rows)
    with pytest.warns(UserWarning, match="'country' .* read as two levels"):
        encoder(max_iter=1).fit(rows, y)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (RAW.assign(amount="12,5"), "'amount' held numbers in fit, but .* '12,5'"),
        (RAW.assign(age=np.inf), "infinity in column 'age'"),
        (pd.concat([RAW, RAW["age"]], axis=1), "several columns named 'age'"),
    ],
    ids=["text", "infinity", "twice"],
)
def test_a_column_that_cannot_be_read_is_named(rows, message):
    with pytest.raises(ValueError, match=message):
        model().predict(rows)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y %H:%M", "%d %b %Y", "%B %d, %Y"]
)
def test_dates_as_text_are_read_as_dates(form):
    rows = RAW.assign(opened=RAW["opened"].iloc[np.arange(200) % 5].array)
    typed = rows.assign(opened=rows["opened"].dt.strftime(form))
    assert DefaultPreprocessor().fit(typed).kinds_ == model()[0].preprocessor_.kinds_


def test_a_file_read_with_the_wrong_separator_is_refused():
    rows = pd.DataFrame({"a;b": [f"{i};x" for i in range(200)]})
    with pytest.raises(ValueError, match=r"'a;b'.*separator"):
        encoder().fit(rows, y)


def test_many_levels_give_sparse_features():
    rng = np.random.default_rng(0)
    codes = rng.integers(300, size=9000)
    rows = pd.DataFrame({"shop": [f"shop {code}" for code in codes]})
    rows["noise"] = rng.normal(size=9000)
    fitted = pipeline().fit(rows, codes % 2)
    assert sparse.issparse(fitted[0].preprocessor_.transform(rows))
    assert fitted.score(rows, codes % 2) > 0.95


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([1, "two", 2.5, "many"], "category"),
        (pd.Categorical([1, 2, None, 5]), "category"),
        (pd.cut([1, 2, 3, 4], 2), "category"),
        ([[1], [2], [], [1, 2]], "identifier or text"),
        ([True, None, False, False], "number"),
        (pd.to_timedelta([1, 2, 3, None], "D"), "date"),
    ],
    ids=["mixed", "codes", "intervals", "lists", "flags", "durations"],
)
def test_an_odd_column_is_read_alike_in_any_batch_and_by_a_certificate(cells, kind):
    rows = ORDERS.assign(odd=pd.Series(cells).iloc[np.arange(200) % 4].array)
    fitted = pipeline(max_iter=1).fit(rows, y)
    assert fitted[0].column_kinds_["odd"] == kind
    alone = [fitted.predict_proba(rows[i : i + 1]) for i in range(4)]
    np.testing.assert_allclose(np.vstack(alone), fitted.predict_proba(rows)[:4])
    certified = certify(fitted, rows[:40], y[:40], epsilon=0).certified
    np.testing.assert_array_equal(certified, fitted.predict(rows[:40]) == y[:40])


@pytest.mark.parametrize("typed", ["{:.1f}%", "${:,.2f}", "{:.0f},5"])
@pytest.mark.parametrize("others", [list(ORDERS), []], ids=["among others", "alone"])
def test_numbers_typed_as_text_are_refused(typed, others):
    rows = ORDERS[others].assign(rate=(1000 * ORDERS["amount"]).map(typed.format))
    with pytest.raises(ValueError, match=r"numbers as text in column 'rate'.*decimal="):
        encoder().fit(rows, y)


@pytest.mark.parametrize("form", ["nullable", "objects", "polars"])
def test_gaps_are_filled_and_left_as_brute_force_finds(form):
    threat = ThreatModel(
        blank=["amount", "country"],
        fill={"channel": ["web"]},
        scale={"amount": 0},
        others="immutable",
    )
    rows, attacker = FORMS[form](RAW), {"epsilon": 1, "threat": threat}
    fitted = pipeline(backbone="linear", **attacker).fit(rows, y)
    versions = [
        fitted.predict(RAW.assign(amount=amount, country=country, channel=channel))
        for amount in (RAW["amount"], np.nan)
        for country in (RAW["country"], None)
        for channel in (RAW["channel"], RAW["channel"].fillna("web"))
    ]
    survives = (np.array(versions) == y).all(axis=0)
    assert 0 < survives.mean() < fitted.score(RAW, y)
    moved = adversarial_examples(fitted, rows, y, **attacker)
    np.testing.assert_array_equal(fitted.predict(moved) == y, survives)
    np.testing.assert_array_equal(
        certify(fitted, rows, y, **attacker).certified, survives
    )


@pytest.mark.parametrize("form", ["nullable", "objects", "empty strings", "polars"])
def test_onnx_reads_raw_columns_as_the_pipeline_does(form):
    from onnxruntime import InferenceSession

    session = InferenceSession(to_onnx(model(), FORMS[form](RAW)).SerializeToString())
    rows = FEW.assign(
        country=["new", None, "", "de"] * 10, amount=FEW["amount"].where(FEW["is_new"])
    )
    types = {"double": "f8", "float": "f4", "int64": "i8", "bool": "?", "string": "O"}
    feeds = {
        i.name: rows[[i.name]].to_numpy(types[i.type[len("tensor(") : -1]])
        for i in session.get_inputs()
    }
    labels, probabilities = session.run(None, feeds)
    np.testing.assert_allclose(probabilities, model().predict_proba(rows), atol=1e-9)
    np.testing.assert_array_equal(labels, model().predict(rows))


def test_a_search_runs_on_a_raw_frame_and_saves_no_row():
    threat = ThreatModel(scale="std")
    scoring = {
        "auc": make_adversarial_scorer(epsilon=0.1, threat=threat),
        "gap": make_gap_scorer(epsilon=0.1, threat=threat),
    }
    grid = {"adversarialcontrastiveencoder__epsilon": [0.1, 0.2]}
    options = {"scoring": scoring, "refit": "auc", "cv": 2, "error_score": "raise"}
    search = GridSearchCV(pipeline(backbone="linear", threat=threat), grid, **options)
    saved = pickle.dumps(search.fit(RAW, y))
    assert search.best_score_ > 0.7
    assert b"secret" not in saved
    assert not any(cell.tobytes() in saved for cell in RAW["amount"].to_numpy())
