"""Tumour response over two or more visits."""
