"""A search on many cores: each step takes a group of models and a shard of the sequences through the whole cascade.

The steps run in worker processes, which also read their own parts of the files, rank the hits and format them. The
parent only plans the steps, passes their results on as bytes, and writes.
"""
