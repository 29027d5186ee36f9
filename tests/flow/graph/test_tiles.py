import numpy as np
import pytest

from biolanes import flow


@pytest.mark.parametrize("seed", range(40))
def test_a_tile_with_its_halo_is_a_window_on_the_padded_array(seed):
    generator = np.random.default_rng(seed)
    shape, tile, halo = (generator.integers(low, high, 1 + seed % 3) for low, high in ((1, 10), (2, 6), (0, 5)))
    array, tiles = generator.random((*shape, 2)), flow.Tiles(shape, tile, halo)
    border = ["edge", "reflect", "symmetric", "constant"][seed % 4]
    padded, blocks = np.pad(array, [(h, h) for h in (*halo, 0)], border), tiles.split(array)
    np.testing.assert_array_equal(tiles.join(blocks), array)
    for k in tiles:
        near = [blocks[j] for j in tiles.around(k)]
        window = tuple(slice(span.start, span.stop + 2 * h) for span, h in zip(tiles[k], halo, strict=True))
        np.testing.assert_array_equal(tiles.assemble(k, near, border), padded[window])
        np.testing.assert_array_equal(tiles.assemble(k, near, None)[tiles.inner(k)], blocks[k])
        assert all(k in tiles.around(j) for j in tiles.around(k))


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match="can't cut"):
        flow.Tiles((4, 4), 0)
    with pytest.raises(ValueError, match=r"tile 1 has shape \(1,\)"):
        flow.Tiles((3,), 2).join([np.zeros(2), np.zeros(2)])
