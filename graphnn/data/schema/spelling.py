"""How people write a number, a date, a vector or a word. Each function sees one cell alone."""

import re
import unicodedata
from collections.abc import Sequence
from math import isnan, nan
from typing import Any, NamedTuple

EMPTY = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "-", "?", "\\n", "<na>", "n.a.", "n.d."})
NO_NUMBER = EMPTY | {
    *("nd", "n.d", "n/d", "nt", "n.t.", "not determined", "not tested", "none", "unknown"),
    *("missing", "tbd", "nat", ".", "--", "\u2013", "\u2014", "#div/0!", "#value!", "#num!"),
}
"""What also means "no value" in a column of numbers or dates. Among words, it may be a word."""
TRUTH = {"true": 1.0, "yes": 1.0, "active": 1.0, "false": 0.0, "no": 0.0, "inactive": 0.0}
OTHER_TRUTH = {"y": 1.0, "t": 1.0, "positive": 1.0, "n": 0.0, "f": 0.0, "negative": 0.0}
"""These are yes and no only where a flag is expected."""
ANY_TRUTH = TRUTH | OTHER_TRUTH
MULTIPLIERS = frozenset({"%", "‰", "k", "K", "M", "B", "bn"})
"""Units that change what the number means, so that a bare number cannot stand beside them."""

_CURRENCY = r"[A-Z]{0,2}\$|[£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF"
_UNIT_LETTER = r"[^\W\d_]|[%‰°$£¥\u20a0-\u20bf]"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<currency>{_CURRENCY}) ?(?P<late_sign>-?))?"
    r"(?P<digits>[.,]?\d[\d.,]*(?:[ ']\d{3}(?:[.,]\d*)?)*)(?P<exponent>[eE][-+]?\d+)?"
    rf"(?: ?(?P<unit>(?:{_UNIT_LETTER})(?:{_UNIT_LETTER}|[/·.^]|[23](?!\d)|-1){{0,15}}))?"
)
_WITH_POINT = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:(?:,\d{2,3})*,\d{3}|(?:[ ']\d{3})+))(?:\.\d*)?")
_WITH_COMMA = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?")
_FROM_POINT, _FROM_COMMA = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")
_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
_POWER = re.compile(r"\d[\u00b2\u00b3\u00b9\u2070-\u207b]")
_BOUND = re.compile(r"[<>~=≤≥≈]+ ?[-+]?[.,]?\d.*")

_CLOCK = r"(?:(?:T|,? +)\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"(?:1[6-9]|2[01])\d\d(?:([-/.])\d\d?\1\d\d?{_CLOCK}|-(?:0\d|1[012]))")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/]|\. ?)(\d\d?)\2(\d{{4}}|\d\d)({_CLOCK})")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_NAMED_MONTH = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:(?:{_DAY}[- /]?)?{_MONTH}(?: {_DAY})?,?[- /]?\d{{4}}"
    rf"|{_DAY}[- /]{_MONTH}[- /]\d\d|\d{{4}}[- /]{_MONTH}[- /]{_DAY}){_CLOCK}",
    re.IGNORECASE,
)
_SHORT_YEAR = re.compile(rf"^({_DAY}[- /]{_MONTH}[- /])(\d\d)(?!\d)", re.IGNORECASE)
_PHONE = re.compile(r"(\+\d+|0\d+|\d{3})( \d{2,4})* \d{4,8}|(\+|0)\d+( \d{2,4})+")
_FIRST_YEAR_OF_1900S = 40  # for a year of two digits, which is more often of a birth than of a plan
_VECTOR_GAP = re.compile(r"\s*[,;|]\s*|\s+")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_NAME_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_LONGEST_QUOTE = 60


class Number(NamedTuple):
    """The value under either decimal mark, or NaN where the cell rules that mark out."""

    with_point: float
    with_comma: float
    unit: str = ""

    @property
    def mark(self) -> str | None:
        """The decimal mark that this cell proves."""
        return "," if isnan(self.with_point) else "." if isnan(self.with_comma) else None


class Date(NamedTuple):
    """Unambiguous text for either order of day and month, or None where that is impossible."""

    day_first: str | None
    month_first: str | None

    @property
    def order(self) -> bool | None:
        """Whether the day comes first, if this cell proves it."""
        return True if self.month_first is None else False if self.day_first is None else None


def number(text: str) -> Number | None:
    """Such as `1.5e3`, `1 496,25`, `$1,200`, `(300.00)`, `72 kg` or `45%`."""
    if not text.isascii():
        if _POWER.search(text):  # normalising would make 102 of ten squared
            return None
        text = plain(text).translate(_SIGNS)
    if text[:1] == "(" and text[-1:] == ")":  # an accountant's minus
        text = "-" + text[1:-1]
    elif text[-1:] == "-" and not text[:-1].isdecimal():  # as in 12.50-, while 12- is a range
        text = "-" + text[:-1]
    found = _QUANTITY.fullmatch(text)
    if found is None:
        return None
    sign, currency, late_sign, digits, exponent, unit = found.groups("")
    sign, with_point, with_comma = late_sign or sign, nan, nan
    if _WITH_POINT.fullmatch(digits) and not (exponent and "," in digits):
        with_point = float(sign + digits.translate(_FROM_POINT) + exponent)
    if _WITH_COMMA.fullmatch(digits) and not (exponent and "." in digits):
        with_comma = float(sign + digits.translate(_FROM_COMMA) + exponent)
    if isnan(with_point) and isnan(with_comma):
        return None
    if currency in ("$", "£") and "," in digits and not isnan(with_point):
        with_comma = nan  # where these signs lead, a comma groups thousands
    return Number(with_point, with_comma, currency + unit)


def is_bound(text: str) -> bool:
    """Such as `>10`: a measurement that was cut off."""
    return _BOUND.fullmatch(text) is not None


def date(text: str) -> Date | None:
    """Such as `2021-01-10`, `10 Jan 2021` or `10/01/21`. With dots, the day comes first."""
    text = plain(text)
    if _YEAR_FIRST.fullmatch(text) or _NAMED_MONTH.fullmatch(text):
        text = _SHORT_YEAR.sub(lambda found: found[1] + _with_century(found[2]), text)
        return Date(text, text)
    found = _YEAR_LAST.fullmatch(text)
    if found is None:
        return None
    first, gap, second, year, clock = found.groups()
    if len(year) == 2:
        if "." in gap and len(first + second) < 4:  # a version, such as 1.2.10
            return None
        year = _with_century(year)
    day_first, month_first = (
        f"{year}-{month:0>2}-{day:0>2}{clock}" if 1 <= int(month) <= 12 and int(day) <= 31 else None
        for day, month in ((first, second), (second, first))
    )
    if day_first and "." in gap:
        return Date(day_first, day_first)
    return Date(day_first, month_first) if day_first or month_first else None


def _with_century(year: str) -> str:
    return ("19" if int(year) >= _FIRST_YEAR_OF_1900S else "20") + year


def vector(text: str) -> list[float] | None:
    """Such as `0,1,0` or `[0.5 2]`."""
    if _PHONE.fullmatch(text):
        return None
    inner = text.strip("[]() \t\n")
    parts = _VECTOR_GAP.split(inner.replace(",", ".") if ";" in inner else inner)
    try:
        return [*map(float, parts)] if len(parts) > 1 or text[:1] == "[" else None
    except ValueError:
        return None


def plain(text: str) -> str:
    """Without what cannot be seen: how accents are composed, letter width and runs of space."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def folded(text: str) -> str:
    """What two spellings of one word share."""
    word = plain(text).casefold()
    return word[:-1] if word[-1:] == "." and word[:-1].isalpha() else word


def name_key(name: str) -> str:
    """What two spellings of one column's name share, as `logS` and `Log S` do."""
    return folded(name).replace(" ", "").replace("_", "")


def name_parts(name: str) -> list[str]:
    """`FromNodeId` and `from_node_id` both give "from", "node" and "id"."""
    return [part.casefold() for part in _NAME_PART.findall(name)]


def quoted(value: Any) -> str:
    """For a message, and so never long."""
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def listed(values: Sequence[Any], most: int = 8) -> str:
    return ", ".join(map(quoted, values[:most])) + ", ..." * (len(values) > most)
