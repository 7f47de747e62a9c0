"""From the runs to Table 3, its ranks and its Friedman test."""

import pandas as pd
from scipy.stats import friedmanchisquare

from ..report import print_table
from .methods import METHODS, WITH_GOLD
from .sets import SETS


def _spread(scores: pd.Series) -> str:
    return f"{scores.mean():.1f} ± {scores.std():.1f}" if len(scores) > 1 else f"{scores.mean():.1f}"


def print_results(runs: pd.DataFrame, measure: str) -> None:
    scores = runs.pivot_table(measure, ["set", "draw"], "method")[list(METHODS)].dropna()
    rows = []
    for name in (name for name in SETS if name in scores.index):
        paper = SETS[name].paper if measure == "accuracy" else None
        part = scores.loc[name]
        rows.append([name, str(len(part)), *(_spread(part[x]) for x in METHODS), f"{paper:.1f}" if paper else ""])
    means = scores.groupby("set").mean().drop(columns=WITH_GOLD)
    ranks = means.rank(axis=1, ascending=False).mean()
    rows.append(["average rank", "", "", *(f"{rank:.2f}" for rank in ranks), "", ""])
    print_table([measure, "draws", *METHODS, "paper's GCECDL"], rows)
    if len(means) > 2:
        test = friedmanchisquare(*means.to_numpy().T)
        print(f"Friedman test over {len(means)} sets: χ² = {test.statistic:.1f}, p = {test.pvalue:.2g}")
    gaps = scores["default"] - scores["DL-MV"]
    print(f"The default's worst draw beside DL-MV: {gaps.min():+.1f} on {gaps.idxmin()[0]}")
