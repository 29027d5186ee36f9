"""Random outlines and masks, and plain references for what is computed from them."""

import json

import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment


def blob(random, centre=(0, 0), radius=8.0, vertices=20, roughness=0.6):
    """A valid polygon that is seldom convex, running either way round."""
    turns = (np.arange(vertices) + random.uniform(0, 0.45, vertices)) * 2 * np.pi / vertices + random.uniform(0, 7)
    radii = radius * random.uniform(1 - roughness, 1, vertices)
    points = centre + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])
    return shapely.Polygon(points[:: random.choice([1, -1])])


def nuclei(random, count, side, radius=8.0, roughness=0.3):
    return np.array([blob(random, random.uniform(0, side, 2), radius, 12, roughness) for _ in range(count)])


def nudged(random, polygons, distance=1.5):
    return np.array([shapely.transform(p, lambda points: points + random.normal(0, distance, 2)) for p in polygons])


def pixel_shape(random, size, corner=(0, 0), boxes=6):
    """Along pixel edges, with holes and parts."""
    shape = shapely.box(0, 0, 1, 1)
    for step in range(boxes):
        low = random.integers(0, size - 1, 2)
        box = shapely.box(*low, *np.minimum(low + random.integers(1, size // 2 + 1, 2), size))
        shape = shape - box if step % 3 == 2 and not box.contains(shape) else shape | box
    return shapely.transform(shape, lambda points: points + corner)


def filled(points):
    """The area round which a closed path winds."""
    closed = np.vstack([points, points[:1]]).astype(float)
    faces = shapely.get_parts(shapely.polygonize(shapely.get_parts(shapely.union_all(shapely.LineString(closed)))))

    def winds(face):
        angles = np.arctan2(*(closed - face.representative_point().coords[0]).T)
        return abs(((np.diff(angles) + np.pi) % (2 * np.pi) - np.pi).sum()) > np.pi

    return shapely.union_all([face for face in faces if winds(face)] or [shapely.Polygon()])


def label_mask(random, shape=(60, 80), objects=70):
    """Discs painted over one another, with gaps among their labels."""
    mask = np.zeros(shape, np.int32)
    (y, x) = np.indices(shape)
    for label in random.choice(60_000, objects, replace=False) + 1:
        mask[np.hypot(y - random.uniform(0, shape[0]), x - random.uniform(0, shape[1])) < random.uniform(2, 6)] = label
    return mask


def mask_polygons(mask):
    pixels = (np.nonzero(mask == label) for label in np.unique(mask[mask > 0]))
    return np.array([shapely.union_all(shapely.box(x, y, x + 1, y + 1)) for y, x in pixels])


def shared_table(a, b):
    """The areas and IoUs of all pairs."""
    shared = shapely.area(shapely.intersection(a[:, None], b[None]))
    return shared, shared / (shapely.area(a)[:, None] + shapely.area(b) - shared)


def matched(ious, threshold):
    rows, columns = linear_sum_assignment(np.where(ious > threshold, ious + ious.size, 0), maximize=True)
    good = ious[rows, columns] > threshold
    return rows[good], columns[good]


def reference_scores(a, b):
    """The default scores, from dense tables and from unions."""
    shared, ious = shared_table(a, b)
    covered_a = shapely.union_all(a)
    covered_b = shapely.union_all(b)
    both = (covered_a & covered_b).area

    def aggregated(rows, columns):
        rows, columns = rows[ious[rows, columns] > 0], columns[ious[rows, columns] > 0]
        alone = shapely.area(np.delete(a, rows)).sum() + shapely.area(np.delete(b, columns)).sum()
        return shared[rows, columns].sum() / ((shared[rows, columns] / ious[rows, columns]).sum() + alone)

    good = ious[matched(ious, 0.5)]
    return {
        "overlapping_pairs": np.count_nonzero(shared),
        "jaccard": both / (covered_a.area + covered_b.area - both),
        "dice": 2 * both / (covered_a.area + covered_b.area),
        "mean_pair_iou": ious[shared > 0].mean(),
        "aji": aggregated(np.arange(len(a)), ious.argmax(axis=1)),
        "aji_plus": aggregated(*linear_sum_assignment(ious, maximize=True)),
        "tp": len(good),
        "fp": len(b) - len(good),
        "fn": len(a) - len(good),
        "pq": 2 * good.sum() / (len(a) + len(b)),
    }


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def write_geojson(path, features):
    features = [feature(item) if isinstance(item, shapely.Geometry) else item for item in features]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
