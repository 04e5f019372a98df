"""The presets of an engine."""

from typing import Any

from aftermath.errors import InvalidArgumentError

Presets = dict[str, tuple[str, dict[str, Any], dict[str, str]]]
"""Each one's operator, its parameters, and the same as text."""


def with_preset(presets: Presets, op: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Replaces the argument `preset` with its parameters, for those that `arguments` leaves out."""
    if "preset" not in arguments:
        return arguments
    name = arguments["preset"]
    if name not in presets:
        names = ", ".join(sorted(other for other, (of, _, _) in presets.items() if of == op))
        raise InvalidArgumentError(
            f"preset: got {name:.64}; expected one of {names:.500}"
            if names
            else f"preset: got {name:.64}, but this engine's presets have none for {op}"
        )
    of, parameters, _ = presets[name]
    if of != op:
        raise InvalidArgumentError(f"preset: got {name}, which is a preset of {of}; expected one of {op}")
    return {**parameters, **{key: value for key, value in arguments.items() if key != "preset"}}
