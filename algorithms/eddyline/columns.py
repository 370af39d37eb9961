"""Picks the columns of a pandas frame that an estimator can use."""

from typing import Any


def by_name(X: Any, names: Any) -> Any:
    """The columns with these names, in their order, or else all the numbers. Any other X is left as it is."""
    if not hasattr(X, "select_dtypes"):
        return X
    if names is not None:
        return X[list(names)] if set(names) <= set(X.columns) else X
    numbers = X.select_dtypes(["number", "bool", "boolean"], exclude="timedelta")
    return numbers if numbers.shape[1] else X
