"""From answers as given to votes: which are classes, which abstain, and how familiar their annotators were."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np

from .ids import Coded, encode, locate, some, tidy

ABSTENTIONS = ("not sure", "unsure", "don't know", "I don't know")


def spelling(value: Any) -> Any:
    """What labels share when they differ only in case, spacing or how an accent is stored, or as 1 and 1.0 do."""
    return re.sub(r"\s|(?<=\d)\.0$", "", normalize("NFC", value.casefold())) if isinstance(value, str) else value


def spelt_as(classes: np.ndarray, answers: Coded) -> Coded:
    """Respell each answer that is no class, but has the spelling of exactly one."""
    spellings = [spelling(str(value)) for value in classes.tolist()]
    counts = Counter(spellings)
    known = {key: value for key, value in zip(spellings, classes.tolist(), strict=True) if counts[key] == 1}
    pairs = zip(answers.values.tolist(), locate(classes, answers.values), strict=True)
    return answers.recode(*encode([x if place >= 0 else known.get(spelling(str(x)), x) for x, place in pairs]))


def _letters(value: Any) -> str:
    """Text without its case, spacing or joining marks, so that NotSure and not_sure are "not sure"."""
    return re.sub(r"[_'\u2019]|(?<=\w)-", "", spelling(str(value)))


def _alphabetical(text: str) -> tuple[float, list[Any]]:
    """Numbers by value, then words without regard to case, with the numbers in them by value."""
    number = float(text) if re.fullmatch(r"[-+]?\d+(\.\d*)?", text) else math.inf
    return number, [
        int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d{1,99})", text.casefold()))
    ]


def as_classes(answers: Coded, classes: Iterable[Any] | None, abstain: Iterable[Any]) -> Coded:
    """Drop the answers that abstain, and code the rest by class. A named class never abstains."""
    abstain = {_letters(value) for value in ([abstain] if isinstance(abstain, str) else abstain)}
    counts = np.array([_letters(value) not in abstain for value in answers.values.tolist()], bool)
    if classes is None:
        answers = answers.keep(counts)
        if all(isinstance(value, str) for value in answers.values):
            order = sorted(range(len(answers.values)), key=lambda code: _alphabetical(answers.values[code]))
            if order != sorted(order):
                answers = answers.recode(np.argsort(order), answers.values[order])
        spellings = Counter(map(spelling, answers.values.tolist()))
        if alike := [value for value in answers.values.tolist() if spellings[spelling(value)] > 1]:
            warnings.warn(
                f"the labels {some(alike)} differ only in case or spacing, and are kept as separate classes. "
                "Name the classes to confirm that, or use from_frame to merge them",
                stacklevel=3,
            )
        return answers
    named = tidy(classes)
    if len(encode(named).values) < len(named):
        raise ValueError(f"classes must be distinct and not blank, but they are {some(named, 20)}")
    places = locate(named, answers.values)
    if (strays := counts & (places < 0)).any():
        raise ValueError(f"the labels {some(answers.values[strays])} are not among the classes {some(named, 20)}")
    return answers.recode(places, named)


def as_familiarity(column: Any) -> np.ndarray:
    """Whole numbers from 1 to 7, with 0 for a missing one."""
    coded = encode(column)
    levels = [str(value).removesuffix(".0") for value in coded.values.tolist()]
    if strays := [level for level in levels if level not in list("1234567")]:
        raise ValueError(f"familiarity must be a whole number from 1 to 7, or blank, not {some(strays)}")
    return np.array([*map(int, levels), 0], np.int8)[coded.codes]
