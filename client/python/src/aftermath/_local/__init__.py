"""The back end that runs the operators in this process."""

try:
    from aftermath_engine import _core as core
except ModuleNotFoundError as error:
    if error.name != "aftermath_engine":
        raise
    raise ModuleNotFoundError(
        "aftermath.Engine needs the aftermath-engine wheel, and only the client is installed", name=error.name
    ) from None

__all__ = ["core"]
