"""The one exception that reaches users."""


class TausampleError(Exception):
    """An error that the user can mend: `cause` says what is wrong, and `cure` what to do."""

    def __init__(self, cause: str, cure: str = "") -> None:
        super().__init__(f"{cause} {cure}".strip())
        self.cause = cause
        self.cure = cure
