"""Heavy biomedical computing on every vector lane, core and GPU, from one Python source."""

from biolanes.errors import InputError, InputWarning

__all__ = ["InputError", "InputWarning"]
__version__ = "0.3.0"
