"""Following a lesion to a scan on which the user has not marked it."""
