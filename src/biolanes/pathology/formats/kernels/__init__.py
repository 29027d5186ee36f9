"""The kernels that parse JSON, WKT and WKB into rings."""
