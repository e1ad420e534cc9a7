"""Reads the last release from git history. A release is a commit that changes `.ci/release`."""

import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

CHECKOUT: Path = Path(__file__).resolve().parents[2]


def git(*arguments: str) -> bytes:
    result = subprocess.run(["git", *arguments], cwd=CHECKOUT, capture_output=True)
    if result.returncode != 0:
        sys.exit(f"cannot read the release from git history: {result.stderr.decode().strip()}")
    return result.stdout


@dataclass(frozen=True)
class Release:
    commit: str

    @staticmethod
    def last() -> "Release":
        commit = git("log", "-1", "--format=%H", "--", ".ci/release").decode().strip()
        if not commit:
            sys.exit("there is no release: no commit has changed .ci/release")
        # The oldest commit of a shallow clone seems to add every file, and would be taken for the release.
        is_shallow = git("rev-parse", "--is-shallow-repository").strip() == b"true"
        if is_shallow and not git("log", "-1", "--format=%P", commit).strip():
            sys.exit("this shallow clone lacks the history that holds the release: run `git fetch --unshallow`")
        return Release(commit)

    def read(self, path: str) -> bytes:
        return git("show", f"{self.commit}:{path}")

    def edition(self) -> str:
        return tomllib.loads(self.read("Cargo.toml").decode())["workspace"]["package"]["edition"]

    def files(self, *paths: str) -> dict[str, bytes]:
        """The files at or under these paths, by their paths in the checkout."""
        names = git("ls-tree", "-r", "-z", "--name-only", self.commit, "--", *paths).decode().split("\0")[:-1]
        if not names:
            sys.exit(f"the release {self.commit} has no {', '.join(paths)}")
        return {name: self.read(name) for name in names}
