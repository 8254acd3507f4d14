"""Builds Weft's tools for the wheel, as a hook of hatchling.

pip unpacks the sources in a new folder each time, and the precompiled header holds
absolute paths, so nothing that is built there could be used again. The sources are
therefore mirrored in Weft's cache and built there, and a later install compiles only
what has changed. WEFT_CACHE and MLIR_DIR mean what they do for the scripts in utils,
and CMAKE_ARGS adds to the configuration.

utils/build_wheel.sh instead names a finished build in WEFT_BUNDLE_FROM.
"""

import fcntl
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = ("CMakeLists.txt", "LICENSE", "cmake", "include", "lib", "tools")
LLVM = Path("/usr/lib/llvm-22")
MLIR_DIR = Path(os.environ.get("MLIR_DIR") or LLVM / "lib/cmake/mlir")
CACHE = Path(
    os.environ.get("WEFT_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "weft")
).absolute()

# What the build needs, under the names of Debian's packages.
PROGRAMS = {
    "clang-22": ["clang++-22"],
    "lld-22": ["ld.lld-22", "ld.lld"],
    "ninja-build": ["ninja"],
    "protobuf-compiler": ["protoc"],
}
HEADERS = {
    "libdlpack-dev": "dlpack/dlpack.h",
    "libprotobuf-dev": "google/protobuf/message_lite.h",
    "libzstd-dev": "zstd.h",
    "zlib1g-dev": "zlib.h",
}
LLVM_FILES = {
    "libmlir-22-dev": LLVM / "lib/cmake/mlir/MLIRConfig.cmake",
    "llvm-22-dev": LLVM / "lib/cmake/llvm/LLVMConfig.cmake",
    "mlir-22-tools": LLVM / "bin/mlir-tblgen",
}


def has_header(header: str) -> bool:
    if not shutil.which("clang++-22"):
        return Path("/usr/include", header).exists()
    command = ["clang++-22", "-E", "-x", "c++", "-"]
    source = f"#include <{header}>".encode()
    done = subprocess.run(command, input=source, capture_output=True, check=False)
    return done.returncode == 0


def check_system() -> None:
    missing = {
        package: names[0]
        for package, names in PROGRAMS.items()
        if not any(map(shutil.which, names))
    }
    missing |= {p: header for p, header in HEADERS.items() if not has_header(header)}
    if not os.environ.get("MLIR_DIR"):
        missing |= {p: str(file) for p, file in LLVM_FILES.items() if not file.exists()}
    elif not (MLIR_DIR / "MLIRConfig.cmake").exists():
        sys.exit(f"error: MLIR_DIR is {MLIR_DIR}, which has no MLIRConfig.cmake")
    if missing:
        sys.exit(
            f"error: building Weft needs {', '.join(missing.values())}.\n"
            f"On Debian, run: sudo apt-get install {' '.join(missing)}\n"
            "For an MLIR 22 elsewhere, set MLIR_DIR to the folder of MLIRConfig.cmake."
        )


def get_pin(root: Path, package: str) -> str:
    lines = (root / "requirements.txt").read_text().splitlines()
    return next(line for line in lines if line.startswith(f"{package}=="))


def get_onnx_root(root: Path) -> Path:
    return CACHE / get_pin(root, "onnx").replace("==", "-")


def fetch_onnxruntime_headers(root: Path) -> Path:
    """Does what utils/setup.sh does. Without them, there is no provider."""
    script = root / "utils/fetch_onnxruntime_headers.py"
    pin = re.search(r"onnxruntime_version=(.+)", (root / "utils/common.sh").read_text())
    assert pin
    folder = CACHE / f"onnxruntime-headers-{pin[1]}"
    if not folder.is_dir():
        subprocess.run([sys.executable, script, pin[1], folder], check=False)
    return folder


def has_onnx_library(prefix: Path) -> bool:
    return (prefix / "lib/libonnx.a").is_file() and (prefix / "include/onnx").is_dir()


@contextmanager
def lock(name: str) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def cmake(*words: str | Path, **variables: str) -> None:
    command = ["cmake", *map(str, words)]
    if subprocess.run(command, env=os.environ | variables, check=False).returncode:
        sys.exit(f"error: this failed: {shlex.join(command)}")


def build_onnx_library(root: Path, prefix: Path) -> None:
    """Does what utils/setup.sh does, and shares its result."""
    spec = importlib.util.find_spec("onnx")
    if spec is None or spec.origin is None:
        sys.exit(f"error: building Weft needs the package {get_pin(root, 'onnx')}")
    work = prefix.with_name(f"{prefix.name}.partial")
    shutil.rmtree(work, ignore_errors=True)
    cmake(
        *("-S", root / "cmake/onnx", "-B", work / "build", "-G", "Ninja"),
        "-DCMAKE_CXX_COMPILER=clang++-22",
        f"-DONNX_SOURCE_ROOT={Path(spec.origin).parent.parent}",
        f"-DCMAKE_INSTALL_PREFIX={work / 'prefix'}",
        "-DCMAKE_INSTALL_MESSAGE=NEVER",
    )
    cmake("--build", work / "build", "--target", "install")
    # Renamed last, so that an interrupted build is never taken for a whole one.
    shutil.rmtree(prefix, ignore_errors=True)
    (work / "prefix").rename(prefix)
    shutil.rmtree(work)


def list_sources(root: Path) -> set[Path]:
    paths = [path for name in SOURCES for path in root.glob(f"{name}/**/*")]
    paths += [root / name for name in SOURCES]
    return {path.relative_to(root) for path in paths if path.is_file()}


def mirror_sources(root: Path, mirror: Path) -> None:
    """Files that have not changed keep their times."""
    wanted = list_sources(root)
    for name in list_sources(mirror) - wanted:
        (mirror / name).unlink()
    for name in wanted:
        contents, copy = (root / name).read_bytes(), mirror / name
        if not copy.is_file() or copy.read_bytes() != contents:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents)


def install(build: Path, component: str, prefix: Path) -> None:
    cmake("--install", build, "--component", component, "--strip", "--prefix", prefix)


def install_bundle(build: Path, prefix: Path) -> None:
    install(build, "tools", prefix)
    # MPI must be the machine's own, and the bundle has another libWeft.so.
    for name in ("libWeftMPI.so", "libWeft.so"):
        (prefix / "lib" / name).unlink(missing_ok=True)
    install(build, "bundle", prefix)


def build_tools(source: Path, onnx_root: Path, headers: Path, prefix: Path) -> None:
    build = source / "build"
    # Settings of an earlier install must not linger.
    (build / "CMakeCache.txt").unlink(missing_ok=True)
    cmake(
        *("-S", source, "-B", build, "-G", "Ninja"),
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_C_COMPILER=clang-22",
        "-DCMAKE_CXX_COMPILER=clang++-22",
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={'ccache' if shutil.which('ccache') else ''}",
        "-DLLVM_USE_LINKER=lld",
        f"-DMLIR_DIR={MLIR_DIR}",
        f"-DWEFT_ONNX_ROOT={onnx_root}",
        f"-DWEFT_ONNXRUNTIME_HEADERS={headers}",
        "-DWEFT_ENABLE_TESTS=OFF",
        "-DWEFT_WARNINGS_AS_ERRORS=OFF",
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
    )
    # Keep these in step with utils/build.sh.
    cmake(
        *("--build", build),
        CCACHE_BASEDIR=str(source),
        CCACHE_NOHASHDIR="1",
        CCACHE_SLOPPINESS="pch_defines,time_macros,include_file_mtime,include_file_ctime",
    )
    install(build, "tools", prefix)


def build_from_sources(root: Path, prefix: Path) -> None:
    check_system()
    onnx_root = get_onnx_root(root)
    with lock("setup"):
        if not has_onnx_library(onnx_root):
            build_onnx_library(root, onnx_root)
        headers = fetch_onnxruntime_headers(root)
    with lock("package"):
        mirror_sources(root, CACHE / "package")
        build_tools(CACHE / "package", onnx_root, headers, prefix)


class ToolsHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        root = Path(self.root)
        needed = [get_pin(root, "cmake"), get_pin(root, "py-rattler")]
        if not has_onnx_library(get_onnx_root(root)):
            needed.append(get_pin(root, "onnx"))
        return needed

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._prefix = tempfile.TemporaryDirectory(prefix="weft-")
        if build := os.environ.get("WEFT_BUNDLE_FROM"):
            install_bundle(Path(build), Path(self._prefix.name))
        else:
            build_from_sources(Path(self.root), Path(self._prefix.name))

        # Outside the package, whose folder in an editable install is the checkout's.
        build_data["force_include"][self._prefix.name] = "_weft_tools"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact: str) -> None:
        self._prefix.cleanup()
