"""Ids that one table spells otherwise than another."""

from itertools import permutations

import pandas as pd
import pytest

from bundlebench import DataError, describe_dataset, load

HOLDERS = {
    "user": ["user_bundle", "user_item", "orders"],
    "bundle": ["bundle_item", "user_bundle"],
    "item": ["bundle_item", "user_item", "orders", "items"],
}
PAIRS = [(role, *pair) for role, tables in HOLDERS.items() for pair in permutations(tables, 2)]


def shop(role, tables, spellings):
    """These tables, with `bundle_item`. The first spells the role in the second way."""
    numbers = pd.DataFrame(
        [(n % 6 + 1, n // 2 % 5 + 1, n % 7 + 1, n % 6) for n in range(24)], columns=[*HOLDERS, "order"]
    )
    roles = {"orders": ["order", "user", "item"], "items": ["item"]}
    frames = {}
    for name in {"bundle_item", *tables}:
        frames[name] = frame = numbers[roles.get(name, name.split("_"))].drop_duplicates()
        if role in frame:
            frames[name] = frame.assign(**{role: frame[role].map(spellings[name == tables[0]])})
    return frames


@pytest.mark.parametrize(("role", "first", "second"), PAIRS)
def test_a_float_in_any_table_is_the_same_id(role, first, second):
    clean = load(shop(role, (first, second), (str, str))).fingerprint
    for respelt in ("{}.0".format, "{},00".format, float, "'{}".format):
        assert load(shop(role, (first, second), (str, respelt))).fingerprint == clean


@pytest.mark.parametrize(("role", "first", "second"), PAIRS)
@pytest.mark.parametrize(
    ("whole", "respelt", "cause"),
    [
        ("{:04}".format, str, "other zeros"),
        ("{}000".format, "{},000".format, "other zeros or marks"),
        ("{}234567890123456789".format, "{}234567890123450000".format, "was rounded"),
        ("{}234567890123456789".format, lambda n: str(int(float(f"{n}234567890123456789"))), "was rounded"),
        ("{}234567890123456789".format, lambda n: float(f"{n}234567890123456789"), "was rounded"),
    ],
)
def test_ids_that_a_number_type_has_changed_are_refused(role, first, second, whole, respelt, cause):
    with pytest.raises(DataError, match=cause):
        load(shop(role, (first, second), (whole, respelt)))


def test_long_ids_that_merely_differ_are_not_taken_for_rounded():
    frames = shop(
        "user", ("user_item", "user_bundle"), [lambda n: str(10**18 + n), lambda n: str(10**18 + n - 1)]
    )
    assert len(load(frames).users) == 7


def test_the_cases(cases, capsys):
    assert describe_dataset(cases / "float-ids")["users"] == 41
    assert "Read 40 user ids such as '1.0' as whole numbers" in capsys.readouterr().err
    assert {"AB1X", "AB1x"} <= set(load(cases / "case-twins").items)
    assert "stay apart: 'AB1X', 'AB1x'" in capsys.readouterr().err
    assert "Total" in load(cases / "total-row").items
    assert "kept as typed: 'Total'" in capsys.readouterr().err
    assert describe_dataset(cases / "parquet-folder")["user_item"] == 160
    with pytest.raises(DataError, match=r"items\.tsv, line 45: a quotation mark runs on to line 49"):
        load(cases / "stray-quote")
