"""The back end that runs the operators in this process."""

from aftermath import __version__

try:
    from aftermath_engine import _core as core
except ModuleNotFoundError as error:
    if error.name != "aftermath_engine":
        raise
    raise ModuleNotFoundError(
        "aftermath.Engine needs the aftermath-engine wheel, and only the client is installed", name=error.name
    ) from None

if core.version != __version__:
    raise ImportError(
        f"the aftermath package is version {__version__}, and its engine is version {core.version}. Uninstall "
        "aftermath-client and aftermath-engine, then install the engine's wheel, which holds both"
    )

__all__ = ["core"]
