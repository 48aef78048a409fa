"""An installation of the wheel as a new user has it: no extras, an empty home, no variables."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.cli import Outcome


def required_distributions(requirements):
    """Return the installed distributions that these requirements bring, and those they need."""
    found, seen = {}, set()
    pending = [(Requirement(line), "") for line in requirements]
    while pending:
        requirement, extra_of_parent = pending.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": extra_of_parent}):
            continue
        distribution = metadata.distribution(requirement.name)
        found[distribution.name] = distribution
        for extra in {"", *requirement.extras}:
            if (distribution.name, extra) not in seen:
                seen.add((distribution.name, extra))
                pending += [(Requirement(line), extra) for line in distribution.requires or []]
    return list(found.values())


def install_without_extras(wheel, folder):
    """Install the wheel in a new environment, and link in its dependencies from this one."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", "--no-index", wheel], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    installed = metadata.Distribution.at(next(site.glob("speecheval-*.dist-info")))
    for distribution in required_distributions(installed.requires):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(distribution.locate_file(name))


@dataclass(frozen=True)
class User:
    """Someone other than root, who finds the environment's programs and no others."""

    home: Path
    environment: Path
    hub_url: str

    def run(self, *command):
        env = {
            "HOME": str(self.home),
            "PATH": str(self.environment / "bin"),
            "HF_ENDPOINT": self.hub_url,
        }
        if os.getuid() == 0:
            # In a user namespace, under another id, root's privileges are gone.
            command = [shutil.which("unshare"), "--map-user=1000", "--map-group=1000", *command]
        done = subprocess.run(
            command, cwd=self.home, env=env, capture_output=True, text=True, check=False
        )
        return Outcome(done.returncode, done.stdout, done.stderr)
