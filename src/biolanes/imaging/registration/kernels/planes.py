"""The planes of `scratch`, the six arrays on the fixed grid that the passes of one step hand on to each other.

Each pass overwrites what no later one needs, which keeps the peak memory down:

    pass          0        1       2        3          4     5
    warp          warped
    measure                slope   weight   terms ...
    body_force                     raw force, x to z         raw curvature
    smoothing     force, x to z             curvature
    advance       next field, x to z
"""

PLANES = 6

WARPED = 0

SLOPE = 1
WEIGHT = 2
TERMS = 3

RAW_FORCE = 2
RAW_CURVATURE = 5

FORCE = 0
CURVATURE = 3

NEXT_FIELD = 0
