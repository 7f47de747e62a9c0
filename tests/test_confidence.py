"""Worker-confidence EM on a case worked out from the paper's equations.

     a        b        c            first P(Yes), by majority
x    Yes (1)  Yes (7)  No (2)       2/3
y    Yes (3)  No (-)   No (4)       1/3
z    No (7)   Yes (4)  Not sure     1/2, a tie: half an agreement each
"""

from math import exp

import numpy as np
import pytest

from gcecore import Annotations, aggregate

ANSWERS = ["Yes", "Yes", "No", "Yes", "No", "No", "No", "Yes", "NotSure"]
FAMILIARITY = [1, 7, 2, 3, None, 4, 7, 4, 5]
A, B, C = 1 / 2, 5 / 6, 1 / 2  # hard confidences after one M step


def share(yes, no):
    return yes / (yes + no)


def from_weights(a, b, c):
    return [share(a + b, c), share(a, b + c), share(b, a)]


@pytest.mark.parametrize(
    ("options", "p_yes"),
    [
        ({}, from_weights(A, B, C)),
        (
            {"evaluation": "soft"},
            from_weights((2 / 3 + 1 / 3 + 1 / 2) / 3, (2 / 3 + 2 / 3 + 1 / 2) / 3, (1 / 3 + 2 / 3) / 2),
        ),
        ({"boost": "exp"}, from_weights(exp(A), exp(B), exp(C))),
        ({"boost": 2}, from_weights(A**2, B**2, C**2)),
        # a: Yes 1/2, No 1/2. b: Yes 3/4, No 1. c: No 1/2.
        ({"per_answer": True}, [share(1 / 2 + 3 / 4, 1 / 2), share(1 / 2, 1 + 1 / 2), share(3 / 4, 1 / 2)]),
        # a: Yes 1/2, No 1/2. b: Yes 7/12, No 2/3. c: No 1/2.
        (
            {"per_answer": True, "evaluation": "soft"},
            [share(13 / 12, 1 / 2), share(1 / 2, 7 / 6), share(7 / 12, 1 / 2)],
        ),
        ({"familiarity": True}, [share(0 + B, C / 6), share(A / 3, B / 2 + C / 2), share(B / 2, A)]),
        (
            {"familiarity": True, "boost": 2},
            [share(B**2, C**2 / 6), share(A**2 / 3, B**2 / 2 + C**2 / 2), share(B**2 / 2, A**2)],
        ),
        ({"correction": True}, [share(0.6 + 0.8, 0.9), share(A, B + 0.8), 1 / 2]),
        ({"correction": True, "familiarity": True}, [share(0.6 + 0.8, 0.9), share(A / 3, B / 2 + 0.8), 1 / 2]),
        # z's weights are all 0, so its plain votes count.
        ({"correction": {4: (0, 0), 7: (0, 0)}}, [share(A, C), share(A, B), 1 / 2]),
    ],
)
def test_one_iteration(options, p_yes):
    votes = Annotations.from_triples("xxxyyyzzz", "abc" * 3, ANSWERS, familiarity=FAMILIARITY)
    result = aggregate(votes, "confidence", max_iter=1, **options)
    np.testing.assert_allclose(result.to_frame()["p(Yes)"], p_yes)
    assert result.labels.tolist() == ["Yes" if p >= 0.5 else "No" for p in p_yes]


def test_a_tie_is_yes_in_any_order_of_classes():
    votes = Annotations.from_triples("xx", "ab", ["Yes", "No"], classes=["Yes", "No"])
    assert aggregate(votes, "confidence").labels.tolist() == ["Yes"]


def test_three_classes():
    votes = Annotations.from_dense([[0, 0, 1], [2, 1, 2], [1, 1, 1]])  # confidences 1, 2/3 and 2/3
    np.testing.assert_allclose(aggregate(votes, "confidence").proba[:2], np.array([[5, 2, 0], [0, 2, 5]]) / 7)
