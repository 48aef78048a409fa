"""Simulate how often `tune` recommends a wrong setting, and how often it finds the right one.

python -m scripts.benchmarks.tune_risk [trials]
"""

import sys

from tests.support.tuning import MARGIN, share_named, twenty

trials = int(sys.argv[1]) if len(sys.argv) > 1 else 400
for churn in (0.002, 0.008):
    beyond = twenty([1.05 * MARGIN] * 20)
    print(f"churn {churn}: a false pass {share_named(beyond, beyond, trials, churn=churn):.1%}")
    for faster in (0, 5):
        truths = twenty([0.01] * faster + [0] + [0.004] * (19 - faster))
        found = share_named(truths, [f"c{faster}"], trials, churn=churn)
        print(f"  found behind {faster} faster ones that lose a point: {found:.1%}")
