"""Where trust in a fast method ends. A matrix past one of these limits is DOUBTFUL, and LAPACK does it again."""

TINY_PIVOT = 2.0**-24
"""A pivot below this fraction of what it was subtracted from has lost half of its digits."""

DOUBTFUL_RANK = 2.0**-40
"""A singular value below this fraction of the largest may be nothing but rounding."""

GRADED = {"d": 2.0**-12, "f": 2.0**-26}
"""By the real type of the results: a matrix whose rows, columns or diagonal entries differ by more than this factor
has small eigenvalues or singular values that LAPACK may find to more digits."""

TIE = 2.0**-20
"""A vector's largest entry is made real and positive. Each entry's square counts this much less than that of the one
before it, so that rounding doesn't choose between equal ones."""
