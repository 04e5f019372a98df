"""What a call can raise. Each exception's text is the server's message."""

import grpc


class AftermathError(Exception):
    """A call failed. The subclasses tell the usual reasons apart."""

    code: grpc.StatusCode = grpc.StatusCode.UNKNOWN


class InvalidArgumentError(AftermathError, ValueError):
    """The request is wrong. The message names the argument, what arrived and what is expected."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class ResourceExhaustedError(AftermathError):
    """The request is past a limit. The message names the limit and the server's flag that raises it."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class UnavailableError(AftermathError, ConnectionError):
    """No server answers, or it is overloaded or stopping. The call has been retried already."""

    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(AftermathError, TimeoutError):
    """The timeout passed. The server has stopped the work too."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


class CancelledError(AftermathError):
    """The call was cancelled, as when its client is closed. A cancelled asyncio task raises asyncio's own error."""

    code = grpc.StatusCode.CANCELLED


def from_status(code: grpc.StatusCode, message: str) -> AftermathError:
    kinds = (InvalidArgumentError, ResourceExhaustedError, UnavailableError, DeadlineExceededError, CancelledError)
    error = next((kind for kind in kinds if kind.code == code), AftermathError)(message)
    error.code = code
    return error
