"""Text that must not be printed or stored."""

from typing import NoReturn

MASK = "**********"


class SecretString:
    """Holds a key or password. It prints as asterisks, and checkpoints and pickle refuse it.

    Raises:
        TypeError: `value` is not a `str`.
    """

    __slots__ = ("_value",)

    def __init__(self, value: str) -> None:
        if not isinstance(value, str):
            raise TypeError(f"SecretString takes a str, not {type(value).__name__}.")
        self._value = value

    def get_secret_value(self) -> str:
        """Return the text itself."""
        return self._value

    def __repr__(self) -> str:
        return f"SecretString({MASK!r})"

    def __str__(self) -> str:
        return MASK

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SecretString):
            return NotImplemented
        import hmac  # which is slow to import, and seldom needed

        return hmac.compare_digest(*(secret._value.encode("utf-8", "surrogatepass") for secret in (self, other)))

    def __hash__(self) -> int:
        return hash(self._value)

    def __copy__(self) -> "SecretString":
        return self

    def __deepcopy__(self, memo: object) -> "SecretString":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("A SecretString cannot be pickled. Read the secret again where it is needed.")
