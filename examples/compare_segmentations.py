"""Makes two segmentations of an imaginary slide in the current folder, and compares them.

truth.geojson has outlines with classes, as QuPath exports them. model.npy is a label mask that misses some nuclei, most
of them in one corner, and finds some that are not there.
"""

import json

import numpy as np

from biolanes import pathology

SIDE = 1200
SPACING = 30

random = np.random.default_rng(0)
grid = np.mgrid[SPACING : SIDE - SPACING : SPACING, SPACING : SIDE - SPACING : SPACING].reshape(2, -1).T
centres = grid + random.uniform(-7, 7, grid.shape)
turns = np.linspace(0, 2 * np.pi, 25)
features = []
mask = np.zeros((SIDE, SIDE), np.uint16)

for label, centre in enumerate(centres, 1):
    radii = random.uniform(5, 10, 2)
    if random.random() > 0.04:
        outline = centre + radii * np.column_stack([np.cos(turns), np.sin(turns)])
        geometry = {"type": "Polygon", "coordinates": [outline.round(2).tolist()]}
        properties = {"objectType": "detection", "classification": {"name": "Tumor" if radii.min() > 7 else "Immune"}}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    if random.random() > (0.5 if centre.max() < 300 else 0.04):
        (x, y) = centre + random.normal(0, 0.8, 2)
        (width, height) = radii * random.normal(1, 0.08, 2)
        rows, columns = np.mgrid[int(y) - 14 : int(y) + 15, int(x) - 14 : int(x) + 15]
        inside = np.hypot((columns + 0.5 - x) / width, (rows + 0.5 - y) / height) < 1
        mask[rows[inside], columns[inside]] = label

with open("truth.geojson", "w") as file:
    json.dump({"type": "FeatureCollection", "features": features}, file)
np.save("model.npy", mask)

result = pathology.compare("truth.geojson", "model.npy")
print(f"PQ {result.pq:.3f}: {result.tp} matched, {result.fn} missed, {result.fp} extra")
