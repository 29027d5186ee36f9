"""The planes of `scratch`, the five arrays on the fixed grid that the passes of one step hand on to each other.

Each pass overwrites what no later one needs, which keeps the peak memory down:

    pass              0       1        2        3          4
    measure           slope   weight   terms ...
    body_force                raw force, x to z            raw curvature
    smoothing         force, x to z             curvature
    advance           next field, x to z
"""

PLANES = 5

SLOPE = 0
WEIGHT = 1
TERMS = 2

RAW_FORCE = 1
RAW_CURVATURE = 4

FORCE = 0
CURVATURE = 3

NEXT_FIELD = 0
