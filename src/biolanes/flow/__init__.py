"""The runtime: dataflow graphs, ordered maps and kernel launches, spread over cores and devices.

`map`, `stream` and `launch` cover most needs; `Graph` states any other dependences. Inside a `Runtime` they all
share one set of workers.
"""

from biolanes.exports import lazily

__getattr__, __dir__, __all__ = lazily(__name__)
