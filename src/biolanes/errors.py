"""What biolanes raises and warns about."""


class InputError(ValueError):
    """Input that can't be used. The message names the file, the record or line, and the cause."""


class InputWarning(UserWarning):
    """Input that was used after a repair, or that is probably not what was meant."""


class LeniencyWarning(InputWarning):
    """Input that was used although HMMER refuses it. Under HMMER's names, pipelines are shown only these warnings."""
