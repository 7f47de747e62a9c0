"""Answers that name several tags, as a list or as `A|B`. Each tag is a yes-or-no question of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .answers import as_classes, spelling, spelt_as
from .ids import Coded, Several, encode, is_missing, objects, some, tidy

BAR = "|"
MAX_TAGS = 5_000


def tags_in(answer: Any) -> tuple[Any, ...]:
    parts = answer.split(BAR) if isinstance(answer, str) else answer if isinstance(answer, Iterable) else [answer]
    return tuple(x for x in (x.strip() if isinstance(x, str) else x for x in parts) if not is_missing(x))


def are_tags(answers: np.ndarray, named: Iterable[Any] | None) -> bool:
    """Bars may also be part of a class's name. There each word keeps its place, as in animal|cat and animal|dog."""
    if answers.dtype != object:
        return False
    values = answers.tolist()
    if any(isinstance(x, Several) and len(x) != 1 for x in values):
        return True
    barred = {spelling(x) for x in values if isinstance(x, str) and len(tags_in(x)) > 1}
    if not barred or named is not None:
        return bool(barred) and barred.isdisjoint(map(spelling, () if named is None else named))
    places = defaultdict(set)
    for parts in map(tags_in, values):
        for place, part in enumerate(parts):
            places[spelling(part)].add((place, len(parts)))
    return any(len(found) > 1 for found in places.values())


def unlisted(answers: Coded) -> Coded:
    """Lists of one choice each, as those choices."""
    if answers.values.dtype != object or not any(isinstance(x, Several) for x in answers.values):
        return answers
    values = answers.values.tolist()
    if several := [list(x) for x in values if isinstance(x, Several) and len(x) > 1]:
        raise ValueError(f"the answer {several[0]} has several choices. Read them as tags, with --kind tags (kind=...)")
    return answers.recode(*encode([next(iter(x), None) if isinstance(x, Several) else x for x in values]))


def as_tag_sets(answers: Coded, named: Iterable[Any] | None, abstain: Iterable[Any]) -> tuple[Coded, np.ndarray]:
    """Each answer as a tuple of tags in their order, and those tags. An answer that only abstains is no vote."""
    if repeating := [list(x) for x in answers.values.tolist() if isinstance(x, Several) and len(set(x)) < len(x)]:
        raise ValueError(
            f"the answer [{some(repeating[0], 8)}] has a value twice, so it is no list of tags. List only the tags "
            "that were chosen or, for a label at each place of a text or a mask, use ArrayAnnotations"
        )
    lists = [tags_in(x) for x in answers.values.tolist()]
    parts = encode(objects(part for parts in lists for part in parts))
    if len(parts.values) > MAX_TAGS:
        raise ValueError(
            f"there are {len(parts.values):,} different tags, such as {some([str(x)[:40] for x in parts.values[-2:]])}"
            f", and the limit is {MAX_TAGS:,}. If {BAR} is part of the labels, pass --kind classes (kind=...)"
        )
    named = None if named is None else tidy(named)
    spellings = Counter(parts.decode().tolist()).most_common()[::-1]
    usual = tidy({spelling(part): part for part, _ in spellings}.values()) if named is None else named
    codes, tags = as_classes(spelt_as(usual, parts), named, abstain)
    names, ends = tags.tolist(), np.cumsum([len(parts) for parts in lists], dtype=int).tolist()
    chosen = [sorted(set(codes[end - len(parts) : end].tolist())) for parts, end in zip(lists, ends, strict=True)]
    sets = [None if found == [-1] else tuple(names[code] for code in found if code >= 0) for found in chosen]
    return answers.recode(*encode(objects(sets))), tags


def gold_by_tag(gold: Mapping[Any, Any] | None, tags: Any) -> list[dict[Any, bool | None]]:
    """For each tag, {item id: whether it has it}. An item's gold is all its tags, or {tag: True or False} for some."""
    found: list[dict[Any, bool | None]] = [{} for _ in tags]
    places = {spelling(str(tag)): place for place, tag in enumerate(tags.tolist())}
    for item, answer in () if gold is None else gold.items():
        if isinstance(answer, Mapping):
            given, unnamed = dict(answer), None
        elif isinstance(answer, list | set | np.ndarray) or not is_missing(answer):
            given, unnamed = dict.fromkeys(tags_in(answer), True), False
        else:
            continue
        if strays := [tag for tag in given if spelling(str(tag)) not in places]:
            raise ValueError(f"the gold tags {some(strays)} are not among the tags {some(tags, 20)}")
        answers = {places[spelling(str(tag))]: has for tag, has in given.items()}
        for place, by_item in enumerate(found):
            by_item[item] = answers.get(place, unnamed)
    return found


def with_blanks(answers: Coded, has_annotator: np.ndarray) -> Coded:
    """An annotator who has a row and names no tag has said no to all."""
    codes = np.where((answers.codes < 0) & has_annotator, len(answers.values), answers.codes)
    return Coded(codes, objects([*answers.values.tolist(), ()])).compact()
