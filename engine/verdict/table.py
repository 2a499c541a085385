"""Checks a table of scores row by row, and gives its columns their types."""

import numpy as np
import pandas as pd

from shamrun.engine.errors import UserError
from shamrun.engine.words import MAIN, NOTHING, TARGET, counted, listed

COLUMNS = ("arm", "seed", "step", "outcome", "item", "score")
OPTIONAL = ("cluster", "sample")
_NO_VALUE = ("na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", ".")
_TRUTH = {"true": "1", "false": "0"}


def tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """The known columns of ``frame``, typed. Errors name a row by its label in the index."""
    frame = frame.rename(columns=lambda name: str(name).strip().lower())
    if absent := [name for name in COLUMNS if name not in frame.columns]:
        raise UserError(f"The scores have no column {listed(absent, 6)}. They need {', '.join(COLUMNS)}.")
    if twice := [name for name in COLUMNS + OPTIONAL if (frame.columns == name).sum() > 1]:
        raise UserError(f"The scores have more than one column {listed(twice)}. Keep one.")
    if "cluster" not in frame.columns and (near := [name for name in frame.columns if "cluster" in name]):
        raise UserError(
            f"The scores have a column {near[0]}. Name it cluster if it groups items, or remove it."
        )
    if frame.empty:
        raise UserError("The scores have no rows.")
    table = pd.DataFrame(
        {
            "arm": _names(frame["arm"], lower=True),
            "seed": _whole(frame["seed"]),
            "step": _whole(frame["step"]),
            "outcome": _names(frame["outcome"], lower=True),
            "item": _names(frame["item"]),
            "score": _numbers(frame["score"]),
            **{name: _names(frame[name], blank=True) for name in OPTIONAL if name in frame.columns},
        },
        index=frame.index,
    )
    _refuse(frame["score"], ~table["score"].between(0, 1).to_numpy(), "is outside 0..1; write 52% as 0.52")
    for column, needed, role in (("arm", MAIN, "the real run"), ("outcome", TARGET, "the trained task")):
        if needed not in (found := table[column].cat.categories):
            raise UserError(f"No {column} is named {needed}; found {listed(found)}. Give {role} that name.")
    _refuse(frame["arm"], (table["arm"] == NOTHING).to_numpy(), "is a reserved name; rename the arm")
    if table["step"].min() > 0 or table["step"].max() == 0:
        raise UserError("The scores need step 0, the baseline, and at least one later step. Add those rows.")
    return table


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Codes, and the text of each distinct value: cleaning then costs little on millions of rows."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, pd.Series(["" if pd.isna(value) else str(value).strip() for value in values], dtype=str)


def _names(column: pd.Series, *, lower: bool = False, blank: bool = False) -> pd.Categorical:
    codes, text = _distinct(column)
    if blank:  # as R, pandas and spreadsheets write it; as a name, it would join strangers in one cluster
        text = text.mask(text.str.lower().isin(_NO_VALUE), "")
    else:
        _refuse(column, (text == "").to_numpy()[codes], "is empty; fill it in")
    merged, names = pd.factorize(text.str.lower() if lower else text, sort=True)
    return pd.Categorical.from_codes(merged[codes], names)


def _numbers(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(column):
        values: np.ndarray = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, text = _distinct(column)
        values = pd.to_numeric(text.str.lower().replace(_TRUTH), errors="coerce").to_numpy(dtype=float)[codes]
    _refuse(column, ~np.isfinite(values), "is not a number; write it as plain digits, such as 1 or 0.5")
    return values


def _whole(column: pd.Series) -> np.ndarray:
    values = _numbers(column)
    _refuse(column, (values < 0) | (values % 1 != 0) | (values > 2**53), "is not a whole number from 0 up")
    return values.astype(np.int64)


def _refuse(column: pd.Series, bad: np.ndarray, fault: str) -> None:
    if bad.any():
        first = int(bad.argmax())
        more = f" ({counted(int(bad.sum()), 'row')} in all)" if bad.sum() > 1 else ""
        where = f"{str(column.index.name or 'row').capitalize()} {column.index[first]}"
        raise UserError(f"{where}: the {column.name} {str(column.iloc[first])[:40]!r} {fault}{more}.")
