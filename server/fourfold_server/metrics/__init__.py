"""Pure functions of a tally. `catalogue` names them, and `evaluation` evaluates them.

A value is NaN where it is undefined. Arrays may have a leading axis of resamples, so the code
that gives a metric also gives its bootstrap. Callers run under `np.errstate(all="ignore")`.
"""
