"""Virtual environments outside the checkout, which see nothing of it."""

import os
import subprocess
from pathlib import Path

from installing import run

ROOT = Path(__file__).parents[2]
DEPS = ROOT / ".deps"

NMS = "nms([[0, 0, 9, 9], [0, 0, 9, 8]], [0.5, 0.9], iou_threshold=0.5)[0].indices.tolist()"
ENGINE_CALL = f"import aftermath; assert aftermath.Engine().{NMS} == [1]"


def built(distribution):
    (wheel,) = ROOT.glob(f"build/wheels/{distribution}-*.whl")
    return wheel


class Environment:
    def __init__(self, folder, python, *flags):
        run(python, "-m", "venv", *flags, folder)
        self.folder = folder
        self.options = {"cwd": folder, "env": {"PATH": str(folder / "bin"), "HOME": str(folder)}}

    def pip(self, *arguments, **variables):
        """pip keeps the caller's settings, which say where its packages come from."""
        variables = os.environ | {"PYTHONPATH": ""} | variables
        return run(self.folder / "bin/pip", *arguments, "--quiet", cwd=self.folder, env=variables)

    def run(self, *command):
        return run(*command, **self.options)

    def python(self, program):
        return self.run("python", "-c", program)

    def failure(self, *command):
        result = subprocess.run(command, check=False, capture_output=True, text=True, **self.options)
        assert result.returncode != 0
        return result

    def package(self, name):
        (folder,) = self.folder.glob(f"lib/python*/site-packages/{name}")
        return folder
