"""Run clang-tidy on the tracked C++ files, skipping those already found clean.

A clean result is remembered under a hash of what it depended on. The hash holds
no absolute path of the checkout, so that a fresh clone reuses it.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CLANG_TIDY = ["clang-tidy-22", "--quiet", "--warnings-as-errors=*"]
# The check of unused ones sees only the file that clang-tidy is given.
USING_DECLARATION = re.compile(r"^using [\w:]+::\w+;", re.MULTILINE)
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


@dataclass(frozen=True)
class Compilation:
    file: Path
    directory: Path
    arguments: list[str]

    def include_folders(self) -> list[Path]:
        flags = (word for word in self.arguments if word.startswith("-I"))
        return [self.directory / flag.removeprefix("-I") for flag in flags]

    def flags(self) -> tuple[str, ...]:
        """The arguments that do not name this file or its outputs."""
        return tuple(self.arguments[: self.arguments.index("-o")])


def output_of(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def git_files(*options: str) -> set[Path]:
    names = output_of("git", "ls-files", *options).splitlines()
    return {ROOT / name for name in names if (ROOT / name).is_file()}


def read_compilations() -> list[Compilation]:
    """One for each file, as clang-tidy would otherwise repeat it for each target."""
    database = BUILD / "compile_commands.json"
    if not database.exists():
        sys.exit(f"error: {database} is missing; run utils/build.sh first")
    tracked = git_files("*.cpp")
    by_file: dict[Path, Compilation] = {}
    for entry in json.loads(database.read_text()):
        directory = Path(entry["directory"])
        file = (directory / entry["file"]).resolve()
        if file in tracked and file not in by_file:
            by_file[file] = Compilation(file, directory, shlex.split(entry["command"]))
    if not by_file:
        sys.exit(f"error: {database} lists no tracked C++ file")
    return list(by_file.values())


def project_sources(compilation: Compilation) -> set[Path]:
    """The file and all it includes from the project, generated files apart."""
    folders = compilation.include_folders()
    found = {compilation.file}
    pending = [compilation.file]
    while pending:
        file = pending.pop()
        for name in INCLUDE.findall(file.read_text()):
            for folder in (file.parent, *folders):
                header = (folder / name).resolve()
                is_ours = ROOT in header.parents and BUILD not in header.parents
                if is_ours and header not in found and header.is_file():
                    found.add(header)
                    pending.append(header)
    return found


def fingerprint(words: list[str], files: set[Path]) -> str:
    digest = hashlib.sha256()
    for word in words:
        digest.update(word.replace(str(ROOT), "").encode() + b"\0")
    for file in sorted(files):
        digest.update(bytes(file.relative_to(ROOT)) + b"\0" + file.read_bytes())
    return digest.hexdigest()


def shared_fingerprint() -> str:
    """What every result depends on; the .td files stand for generated headers."""
    # The other lines name the host's CPU.
    version = re.findall(r".*version.*", output_of(CLANG_TIDY[0], "--version"))
    files = git_files("-co", "--exclude-standard", "*.td", "*.clang-tidy")
    return fingerprint([*CLANG_TIDY, *version], files)


def run_checks(file: Path, flags: Sequence[str]) -> str | None:
    """Returns the findings, if there are any."""
    config = f"--config-file={ROOT / '.clang-tidy'}"
    command = [*CLANG_TIDY, config, str(file), "--", *flags[1:]]
    done = subprocess.run(
        command, cwd=BUILD, capture_output=True, text=True, check=False
    )
    return done.stdout + done.stderr if done.returncode else None


def check_together(markers: dict[Path, Path], flags: Sequence[str]) -> int:
    """Returns how many files failed.

    Most of the time goes into MLIR's headers, so the files are read as one. If that
    fails, which a clash of their private names makes it do too, they are halved.
    """
    files = list(markers)
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.write("".join(f'#include "{file}" // NOLINT\n' for file in files))
        joined.flush()
        findings = run_checks(files[0] if len(files) == 1 else Path(joined.name), flags)
    if not findings:
        for marker in markers.values():
            marker.touch()
        return 0
    if len(files) == 1:
        print(f"FAILED {files[0].relative_to(ROOT)}\n{findings}", flush=True)
        return 1
    halves = ({file: markers[file] for file in files[first::2]} for first in (0, 1))
    return sum(check_together(half, flags) for half in halves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="folder of results")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("files", nargs="*", type=Path, help="default: all")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)

    compilations = read_compilations()
    if chosen := {file.resolve() for file in args.files}:
        compilations = [each for each in compilations if each.file in chosen]
        for file in chosen - {each.file for each in compilations}:
            parser.error(f"{file} is not a tracked file that the build compiles")

    shared = shared_fingerprint()
    stale: dict[tuple[Path, tuple[str, ...]], dict[Path, Path]] = defaultdict(dict)
    for each in compilations:
        key = fingerprint([shared, *each.arguments], project_sources(each))
        if not (args.cache / key).exists():
            is_alone = USING_DECLARATION.search(each.file.read_text())
            stale[each.file if is_alone else each.file.parent, each.flags()][
                each.file
            ] = args.cache / key
    count = sum(map(len, stale.values()))
    print(f"checking {count} of {len(compilations)} files", flush=True)

    with ThreadPoolExecutor(args.jobs) as pool:
        groups = sorted(stale.items(), key=lambda group: -len(group[1]))
        checks = [pool.submit(check_together, files, key[1]) for key, files in groups]
        failures = sum(done.result() for done in as_completed(checks))
    if failures:
        sys.exit(f"clang-tidy failed on {failures} of {len(compilations)} files")


if __name__ == "__main__":
    main()
