"""Makes a crate outside the workspace, which shares the workspace's compiled third-party dependencies."""

import fcntl
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from history import CHECKOUT

Table = dict[str, Any]


def cargo(*arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs in the checkout, so that its `.cargo/config.toml` applies."""
    # Cargo sets these for a test. Some build scripts would run again on seeing them.
    of_a_test = ("CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "OUT_DIR")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(of_a_test)}
    return subprocess.run(["cargo", *arguments], cwd=CHECKOUT, env=environment, stdout=subprocess.PIPE, text=True)


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    """Leaves only these files in the folder. One that is unchanged keeps its time, and so is not compiled again."""
    for path in list(folder.rglob("*")):
        if path.is_file() and path.relative_to(folder).as_posix() not in files:
            path.unlink()
    for name, content in files.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def to_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {to_toml(member)}" for key, member in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


class Crate:
    def __init__(self, name: str) -> None:
        result = cargo("metadata", "--no-deps", "--format-version=1")
        if result.returncode != 0:
            sys.exit("cannot read the workspace's metadata")
        metadata: Table = json.loads(result.stdout)
        self.name: str = name
        self.members: list[Table] = [
            package for package in metadata["packages"] if package["id"] in metadata["workspace_default_members"]
        ]
        self.target: Path = Path(metadata["target_directory"])
        self.folder: Path = self.target / "released" / name
        self.folder.mkdir(parents=True, exist_ok=True)
        # Held until the process ends, as tests may ask for one crate at once.
        self.lock = (self.folder / "lock").open("w")
        fcntl.flock(self.lock, fcntl.LOCK_EX)

    def write(self, sources: dict[str, bytes], libraries: dict[str, Path], edition: str) -> None:
        """`sources` go in `src`, and `libraries` are the folders of Lookout's crates by name."""
        own = {name: {"path": str(folder)} for name, folder in libraries.items()}
        manifest: Table = {
            "package": {"name": self.name, "version": "0.0.0", "edition": edition, "publish": False},
            "workspace": {"resolver": "3"},
            "profile": {"dev": tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["profile"]["dev"]},
            "dependencies": own,
            "target": self.third_party_dependencies(),
        }
        files = {f"src/{name}": content for name, content in sources.items()}
        files["Cargo.toml"] = "".join(f"{key} = {to_toml(table)}\n" for key, table in manifest.items()).encode()
        files["Cargo.lock"] = (CHECKOUT / "Cargo.lock").read_bytes()
        write_files(self.folder / "crate", files)

    def run(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        manifest = self.folder / "crate" / "Cargo.toml"
        return cargo(command, f"--manifest-path={manifest}", f"--target-dir={self.target}", *arguments)

    def third_party_dependencies(self) -> Table:
        """All that `cargo test` builds, by platform. With fewer, features would differ, and nothing would be shared."""
        platforms: Table = {}
        for wanted in (dependency for package in self.members for dependency in package["dependencies"]):
            if wanted["source"] is None or wanted["optional"] or wanted["kind"] == "build":
                continue
            table: Table = platforms.setdefault(wanted["target"] or "cfg(all())", {"dependencies": {}})["dependencies"]
            blank: Table = {"package": wanted["name"], "version": wanted["req"]}
            entry: Table = table.setdefault(wanted["rename"] or wanted["name"], blank)
            entry["default-features"] = entry.get("default-features", False) or wanted["uses_default_features"]
            entry["features"] = sorted({*entry.get("features", []), *wanted["features"]})
        return platforms
