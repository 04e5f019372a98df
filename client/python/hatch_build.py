"""Adds the API's schema to the package."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileSchema(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:  # noqa: ARG002
        if (Path(self.root) / "PKG-INFO").exists():  # A source distribution, which has the schema already.
            return
        subprocess.run([sys.executable, "compile_schema.py", "src/aftermath/schema.binpb"], cwd=self.root, check=True)
