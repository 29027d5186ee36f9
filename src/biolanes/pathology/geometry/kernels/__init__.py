"""The kernels that prepare outlines and masks, and measure their areas and distances."""
