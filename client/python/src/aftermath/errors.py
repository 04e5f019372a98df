"""What a call can raise. Each exception's text is the server's message."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import grpc


class _StatusCode:
    """Looks a status up only when it is read, so that defining the exceptions does not import gRPC."""

    def __get__(self, error: "AftermathError | None", kind: "type[AftermathError]") -> "grpc.StatusCode":
        import grpc  # noqa: PLC0415

        return grpc.StatusCode[(error or kind)._status]


class AftermathError(Exception):
    """A call failed. The subclasses tell the usual reasons apart."""

    _status = "UNKNOWN"
    code = _StatusCode()
    """The failure's `grpc.StatusCode`."""


class InvalidArgumentError(AftermathError, ValueError):
    """The request is wrong. The message names the argument, what arrived and what is expected."""

    _status = "INVALID_ARGUMENT"


class ResourceExhaustedError(AftermathError):
    """The request is past a limit. The message names the limit and the server's flag that raises it."""

    _status = "RESOURCE_EXHAUSTED"


class UnavailableError(AftermathError, ConnectionError):
    """No server answers, or it is overloaded or stopping. The call has been retried already."""

    _status = "UNAVAILABLE"


class DeadlineExceededError(AftermathError, TimeoutError):
    """The timeout passed. The server has stopped the work too."""

    _status = "DEADLINE_EXCEEDED"


class CancelledError(AftermathError):
    """The call was cancelled, as when its client is closed. A cancelled asyncio task raises asyncio's own error."""

    _status = "CANCELLED"


def from_status(status: str, message: str) -> AftermathError:
    """The exception for the name of a gRPC status, such as "INVALID_ARGUMENT"."""
    kinds = (InvalidArgumentError, ResourceExhaustedError, UnavailableError, DeadlineExceededError, CancelledError)
    error = next((kind for kind in kinds if kind._status == status), AftermathError)(message)
    error._status = status
    return error
