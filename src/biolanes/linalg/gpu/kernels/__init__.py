"""The little arithmetic that the routines do on whole arrays in a GPU's memory."""
