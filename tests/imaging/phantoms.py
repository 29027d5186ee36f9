"""Objects whose projections and spectra are known without the product's own operators."""

import numpy as np

# density, centre, semi-axes and turn about z, in a ball of radius 1
HEAD = [
    (1.0, (0.0, 0.0, 0.0), (0.70, 0.88, 0.80), 0),
    (-0.6, (0.0, -0.01, 0.0), (0.63, 0.80, 0.73), 0),
    (-0.2, (0.24, 0.02, 0.05), (0.11, 0.30, 0.25), -18),
    (-0.2, (-0.20, 0.0, -0.05), (0.16, 0.38, 0.30), 18),
    (0.15, (0.02, 0.42, -0.1), (0.20, 0.22, 0.40), 0),
    (0.4, (0.12, -0.52, 0.1), (0.07, 0.09, 0.30), 30),
]


def _to_unit_ball(axes, turn):
    cos, sin = np.cos(np.radians(turn)), np.sin(np.radians(turn))
    return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) / np.array(axes)[:, None]


def _centred(count, fine):
    return (np.arange(count * fine) + 0.5) / fine - count / 2


def voxels(shape, steps, radius, fine=3, parts=HEAD):
    """The mean density in each voxel `[x, y, z]` of a grid centred on the object, which is scaled to `radius`."""
    volume = np.empty(shape, np.float32)
    x, y, z = (_centred(count, fine) * step / radius for count, step in zip(shape, steps, strict=True))
    for k, heights in enumerate(z.reshape(-1, fine)):
        slab = np.zeros((len(x), len(y), fine), np.float32)
        for density, centre, axes, turn in parts:
            (a, b, _), (c, d, _), (_, _, e) = _to_unit_ball(axes, turn)
            dx, dy = x[:, None] - centre[0], y - centre[1]
            slab += density * (
                ((a * dx + b * dy) ** 2 + (c * dx + d * dy) ** 2)[..., None] < 1 - (e * (heights - centre[2])) ** 2
            )
        volume[..., k] = slab.reshape(shape[0], fine, shape[1], fine * fine).mean(axis=(1, 3))
    return volume


def truth(geometry, radius):
    grid = geometry.grid
    parts = [(density, (x, y, z - geometry.lift / radius), *rest) for density, (x, y, z), *rest in HEAD]
    return voxels((grid.size, grid.size, grid.slices), (grid.voxel, grid.voxel, grid.thickness), radius, parts=parts)


def integrals(geometry, radius, fine=2, parts=HEAD):
    """`[view, row, column]`: the exact chords, averaged over `fine` x `fine` rays in each detector pixel."""
    g = geometry
    u = (_centred(g.columns, fine) + (g.columns - 1) / 2 - g.axis_column) * g.pixel_size
    v = (_centred(g.rows, fine) + (g.rows - 1) / 2 - g.level_row) * (g.pixel_height or g.pixel_size)
    v, u = v[:, None, None], u[None, :, None]
    views = []
    for angle in np.radians(g.angles):
        along, ray, up = np.array([[np.cos(angle), np.sin(angle), 0], [-np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        if g.beam == "parallel":
            start, direction = u * along + v * up, ray[None, None]
        else:
            length = g.source_distance + g.detector_distance
            start = -g.source_distance * ray + (g.beam == "fan") * v * up * g.source_distance / length
            direction = length * ray + u * along + (v * up if g.beam == "cone" else 0)
            direction = direction / np.linalg.norm(direction, axis=-1, keepdims=True)
        total = np.zeros((v.size, u.size))
        for density, centre, axes, turn in parts:
            matrix = _to_unit_ball(axes, turn).T / radius
            p, d = (start - radius * np.array(centre)) @ matrix, direction @ matrix
            a, b, c = (np.einsum("...i,...i", *pair) for pair in ((d, d), (p, d), (p, p)))
            total += density * 2 * np.sqrt(np.maximum(b * b - a * (c - 1), 0)) / a
        views.append(total.reshape(g.rows, fine, g.columns, fine).mean(axis=(1, 3)))
    return np.array(views, np.float32)


def relative_error(found, expected):
    return float(np.linalg.norm(np.asarray(found).reshape(expected.shape) - expected) / np.linalg.norm(expected))


def psnr(found, expected):
    return float(-10 * np.log10(np.mean((np.abs(found) - expected) ** 2) / expected.max() ** 2))


def head_image(shape):
    full = (*shape, 1)[:3]
    steps = [2 / size if size > 1 else 0.01 for size in full]
    return voxels(full, steps, 1.0, fine=2).reshape(shape)


def coil_maps(shape, coils):
    """Smooth sensitivities around the last two axes, of norm 1 over the coils."""
    if coils == 1:
        return np.ones((1, *shape))
    *_, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    cos, sin = (f(np.arange(coils) * 2 * np.pi / coils).reshape(-1, *[1] * len(shape)) for f in (np.cos, np.sin))
    maps = np.exp(-((x - 1.2 * cos) ** 2 + (y - 1.2 * sin) ** 2) / 1.5 + 1j * (x * sin - y * cos)) * (cos + 1j * sin)
    return maps / np.linalg.norm(maps, axis=0)


def smooth_phase(shape):
    *_, y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    return np.exp(1j * (1.5 * x + 2 * y * y - x * y))


def pattern(shape, acceleration=4, centre=16, seed=0):
    """Random samples, denser towards the fully sampled centre, over one or two axes."""
    offsets = np.meshgrid(*(np.arange(size) - size // 2 for size in shape), indexing="ij")
    radius = np.sqrt(sum((2 * offset / size) ** 2 for offset, size in zip(offsets, shape, strict=True)))
    priority = 1 / (0.05 + radius) ** 2 / np.random.default_rng(seed).random(shape)
    priority[np.all([(offset >= -centre // 2) & (offset < centre // 2) for offset in offsets], axis=0)] = 1e30
    return priority >= np.quantile(priority, 1 - 1 / acceleration)


def spokes(count, size, axes=2):
    """Positions `[spoke, sample, axis]` in cycles across the field of view, along lines oversampled twice."""
    turns = np.arange(count) * np.pi * (1 / count if axes == 2 else 3 - 5**0.5)
    height = (np.arange(count) + 0.5) / count * (axes == 3)
    directions = np.c_[np.sqrt(1 - height**2)[:, None] * np.c_[np.cos(turns), np.sin(turns)], height][:, :axes]
    return directions[:, None] * (np.arange(2 * size)[:, None] / 2 - size / 2 + 0.25)


def samples_at(positions, image, coils=1, noise=0.0, seed=0):
    """`[coil, ...]`: the plain sum of the Fourier transform at each position, on the scale of `kspace`."""
    points = positions.reshape(-1, image.ndim)
    waves = [np.exp(-2j * np.pi * np.outer(points[:, a], np.arange(n) - n // 2) / n) for a, n in enumerate(image.shape)]
    data = []
    for seen in coil_maps(image.shape, coils) * image / np.sqrt(image.size):
        sums = np.tensordot(waves[0], seen, 1)
        for wave in waves[1:]:
            sums = np.einsum("si,si...->s...", wave, sums)
        data.append(sums.reshape(positions.shape[:-1]))
    real, imaginary = np.random.default_rng(seed).normal(0, noise / np.sqrt(2), (2, *np.shape(data)))
    return (np.array(data) + real + 1j * imaginary).astype(np.complex64)


def kspace(image, coils=1, sampled=True, noise=0.0, seed=0):
    """`[coil, ...]`, centred and unitary. `noise` is the root mean square of a complex sample's."""
    axes = range(1, image.ndim + 1)
    seen = np.fft.ifftshift(coil_maps(image.shape, coils) * image, axes)
    data = np.fft.fftshift(np.fft.fftn(seen, axes=axes, norm="ortho"), axes)
    real, imaginary = np.random.default_rng(seed).normal(0, noise / np.sqrt(2), (2, *data.shape))
    return ((data + real + 1j * imaginary) * sampled).astype(np.complex64)
