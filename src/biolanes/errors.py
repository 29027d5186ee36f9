"""What biolanes raises and warns about, and how it shows a user's text."""


class InputError(ValueError):
    """Input that can't be used. The message names the file, the record or line, and the cause."""


class InputWarning(UserWarning):
    """Input that was used after a repair, or that is probably not what was meant.

    Warnings with the same `key` report the same fault, perhaps in different records. Of those that the coarse steps of
    one job give, only the first reaches the user.
    """

    def __init__(self, *args: object, key: str | None = None) -> None:
        super().__init__(*args)
        self.key = key


class LeniencyWarning(InputWarning):
    """Input that was used although HMMER refuses it. Under HMMER's names, pipelines are shown only these warnings."""


def printable(text: str) -> str:
    """Escape the control characters in a user's text, so that they are shown and don't act on a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
