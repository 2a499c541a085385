"""Checks a table of scores row by row, and gives its columns their types."""

from collections.abc import Mapping
from unicodedata import normalize

import numpy as np
import pandas as pd

from shamrun.engine.core import MAIN, NOTHING, TARGET, UserError, join_names, pluralize

COLUMNS = ("arm", "seed", "step", "outcome", "item", "score")
OPTIONAL = ("cluster", "sample", "status")
NO_SEED = -1
OTHER = "column "
"""Goes before the name of any other column, which is kept in case it tells repeated rows apart."""
_THOUSANDS = "[1-9]\\d{0,2}([.,' \xa0\u202f]\\d{3})+"
_NO_VALUE = ("na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", ".")
_NOT_PARSED = r"unpars|cut.?off|truncat|length$|max.?tokens|invalid|no.?answer|fault|diverged"
_TRUTH = {"true": "1", "false": "0"}


def tidy(
    frame: pd.DataFrame,
    main: str = MAIN,
    target: str = TARGET,
    literal_clusters: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """The known columns of ``frame``, typed. Errors name a row by its label in the index.

    A row of step 0 may leave out its arm or its seed, which are then empty and ``NO_SEED``.
    ``literal_clusters`` has, by outcome, a name such as NA that one of its clusters really has.
    """
    frame = frame.rename(columns=lambda name: str(name).strip().lower())
    if absent := [name for name in COLUMNS if name not in frame.columns]:
        raise UserError(f"The scores have no column {join_names(absent, 6)}. They need {', '.join(COLUMNS)}.")
    if twice := [name for name in COLUMNS + OPTIONAL if (frame.columns == name).sum() > 1]:
        raise UserError(f"The scores have more than one column {join_names(twice)}. Keep one.")
    if "cluster" not in frame.columns and (near := [name for name in frame.columns if "cluster" in name]):
        raise UserError(
            f"The scores have a column {near[0]}. Name it cluster if it groups items, or remove it."
        )
    if frame.empty:
        raise UserError("The scores have no rows.")
    steps = _whole(frame["step"], False)
    table = pd.DataFrame(
        {
            "arm": _cast(_names(frame["arm"], lower=True, spared=steps == 0), "arm", main, MAIN),
            "seed": _whole(frame["seed"], steps == 0),
            "step": steps,
            "outcome": _cast(_names(frame["outcome"], lower=True), "outcome", target, TARGET),
            "item": _names(frame["item"]),
            "score": _numbers(frame["score"]),
            **({"cluster": _clusters(frame, literal_clusters)} if "cluster" in frame else {}),
            **({"parsed": _is_parsed(frame["status"])} if "status" in frame else {}),
            **({"sample": _names(frame["sample"], blank=True)} if "sample" in frame else {}),
            **{
                f"{OTHER}{name}": frame.iloc[:, k].array
                for k, name in enumerate(frame.columns)
                if _is_label(name)
            },
        },
        index=frame.index,
        copy=False,
    )
    _refuse(frame["score"], ~table["score"].between(0, 1).to_numpy(), "is outside 0..1; write 52% as 0.52")
    _refuse(frame["arm"], (table["arm"] == NOTHING).to_numpy(), "is a reserved name; rename the arm")
    if table["step"].min() > 0 or table["step"].max() == 0:
        raise UserError("The scores need step 0, the baseline, and at least one later step. Add those rows.")
    return table


def reads_as_no_value(text: str) -> bool:
    """Whether this is how R, pandas or a spreadsheet writes a missing value."""
    return text.strip().lower() in _NO_VALUE


def _clusters(frame: pd.DataFrame, literal: Mapping[str, str] | None) -> pd.Categorical:
    if not literal:
        return _names(frame["cluster"], blank=True)
    # pandas reads such a name as missing. Joining all that are missing errs on the side of less evidence.
    names = frame["cluster"].astype(object).fillna(frame["outcome"].astype(object).map(literal))
    return pd.Categorical(names.fillna("").astype(str).str.strip())


def _is_parsed(statuses: pd.Series) -> np.ndarray:
    codes, text = _distinct(statuses)
    is_parsed: np.ndarray = ~text.str.lower().str.match(_NOT_PARSED).to_numpy(dtype=bool)[codes]
    return is_parsed


def _is_label(name: str) -> bool:
    return name not in (*COLUMNS, *OPTIONAL, "") and not name.startswith("unnamed")


def _cast(names: pd.Categorical, column: str, chosen: str, role: str) -> pd.Categorical:
    """Give the chosen arm or outcome the name that the rule knows it by."""
    chosen, found = normalize("NFC", chosen.strip().lower()), [name for name in names.categories if name]
    if chosen not in found:
        what = "the real run" if role == MAIN else "the trained task"
        raise UserError(
            f"No {column} is named {chosen}; found {join_names(found, 9)}. Say which is {what}, with --{role}."
        )
    if chosen != role and role in found:
        raise UserError(f"Another {column} is already named {role}. Rename it, or leave out --{role}.")
    return names.rename_categories({chosen: role})


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Codes, and the text of each distinct value: cleaning then costs little on millions of rows."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, pd.Series(np.asarray(values), dtype=str).fillna("").str.strip()


def _names(
    column: pd.Series, *, lower: bool = False, blank: bool = False, spared: np.ndarray | bool = False
) -> pd.Categorical:
    codes, text = _distinct(column)
    if blank:  # as R, pandas and spreadsheets write it; as a name, it would join strangers in one cluster
        text = text.mask(text.str.lower().isin(_NO_VALUE), "")
    else:
        _refuse(column, (text == "").to_numpy()[codes] & ~np.asarray(spared), "is empty; fill it in")
    merged, names = pd.factorize((text.str.lower() if lower else text).str.normalize("NFC"), sort=True)
    return pd.Categorical.from_codes(merged[codes], names)


def _numbers(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(column):
        values: np.ndarray = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, text = _distinct(column)
        # A comma in a score can only be a decimal mark, since no score reaches a thousand.
        values = pd.to_numeric(
            text.str.lower().replace(_TRUTH).str.replace(",", "."), errors="coerce"
        ).to_numpy(dtype=float)[codes]
    _refuse(column, ~np.isfinite(values), "is not a number; write it as plain digits, such as 1 or 0.5")
    return values


def _whole(column: pd.Series, may_be_blank: np.ndarray | bool) -> np.ndarray:
    codes, text = _distinct(column)
    blank = text.str.lower().isin(["", "all", *_NO_VALUE])
    # 1.000 is a thousand, unless every number ends like that, as 0.000 shows.
    if not text[~blank].str.fullmatch(r"\d+[.,]000").all():
        text = text.mask(text.str.fullmatch(_THOUSANDS), text.str.replace(r"\D", "", regex=True))
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    is_whole = values.between(0, 2**53) & (values % 1 == 0)
    is_absent = blank.to_numpy()[codes] & may_be_blank
    _refuse(column, ~(is_whole.to_numpy()[codes] | is_absent), "is not a whole number from 0 up")
    whole: np.ndarray = values.where(is_whole, NO_SEED).to_numpy(dtype=np.int64)[codes]
    return whole


def _refuse(column: pd.Series, bad: np.ndarray, fault: str) -> None:
    if bad.any():
        first = int(bad.argmax())
        more = f" ({pluralize(int(bad.sum()), 'row')} in all)" if bad.sum() > 1 else ""
        where = f"{str(column.index.name or 'row').capitalize()} {column.index[first]}"
        raise UserError(f"{where}: the {column.name} {str(column.iloc[first])[:40]!r} {fault}{more}.")
