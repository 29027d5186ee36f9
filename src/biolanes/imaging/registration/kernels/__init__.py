"""The kernels that warp images, compare them and update displacement fields."""
