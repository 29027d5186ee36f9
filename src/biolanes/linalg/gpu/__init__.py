"""Arrays that are in a GPU's memory when the caller gives them."""
