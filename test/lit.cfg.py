import os
import shlex
import shutil
from pathlib import Path

import lit.formats

if not hasattr(config, "weft_tools_dir"):
    lit_config.fatal("give lit a path under build/test, where the tests are configured")

config.name = "Weft"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".onnxtxt", ".test", ".py"]
config.excludes = ["Inputs", "support", "lit.cfg.py"]

config.environment.update(
    WEFT_CACHE_DIR=str(Path(config.test_exec_root, "compiled")),
    PATH=os.pathsep.join(
        [config.weft_tools_dir, config.llvm_tools_dir, config.environment["PATH"]]
    ),
    PYTHONPATH=config.test_source_root,
    PYTHONDONTWRITEBYTECODE="1",
    # lit already keeps every core busy.
    OPENBLAS_NUM_THREADS="1",
)

build_dir = Path(config.weft_tools_dir).parent
mpi_plugin = build_dir / "lib" / "libWeftMPI.so"
if shutil.which("mpirun") and mpi_plugin.exists():
    config.available_features.add("mpi")
    config.environment.update(
        OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1"
    )

provider = build_dir / "lib" / "libWeftExecutionProvider.so"
if provider.exists():
    config.available_features.add("provider")
    config.environment["WEFT_PROVIDER"] = str(provider)
    headers = getattr(config, "onnxruntime_headers", "")
    config.environment["ONNXRUNTIME_HEADERS"] = headers

if shutil.which("chromium"):
    config.available_features.add("browser")

if shutil.which("qemu-aarch64") and Path("/usr/aarch64-linux-gnu/include/c++").exists():
    config.available_features.add("aarch64-emulator")

# utils/setup.sh puts it in $WEFT_CACHE, beside the Python environment.
older_onnxruntime = Path(config.python).parent.parent.parent / "older-onnxruntime"
if older_onnxruntime.exists():
    config.available_features.add("older-onnxruntime")
    config.environment["OLDER_ONNXRUNTIME"] = str(older_onnxruntime)

# A test of kernels that this CPU cannot run is unsupported.
cpu_flags = set(Path("/proc/cpuinfo").read_text().split())
for feature, flags in {
    "x86-64": {"sse2"},
    "x86-64-v3": {"avx2", "fma", "f16c", "bmi2"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
    "avx-vnni": {"avx_vnni"},
    "avx512-vnni": {"avx512_vnni"},
    "avx512-bf16": {"avx512_bf16"},
}.items():
    if flags <= cpu_flags:
        config.available_features.add(feature)

if config.has_cuda:
    config.available_features.add("cuda")
config.available_features.update(filter(shutil.which, ("ptxas", "compute-sanitizer")))
cuda_headers = Path("/usr/local/cuda/include")
if all((cuda_headers / name).exists() for name in ("cublasLt.h", "nccl.h")):
    config.available_features.add("cuda-headers")
if Path("/dev/nvidiactl").exists():
    config.available_features.add("gpu")
# `--param target=cuda` makes any test's native code run there.
if "target" in lit_config.params:
    config.environment["WEFT_TARGET"] = lit_config.params["target"]

# The binaries may have been copied out of the build folder that installs them.
install_from = Path(lit_config.params.get("install_from", build_dir))
if (install_from / "cmake_install.cmake").exists():
    config.available_features.add("install")

python = shlex.quote(config.python)
config.substitutions += [
    ("%check-values", f"{python} -m support.check_values --scratch %t.values"),
    ("%python", python),
    ("%cuda_headers", str(cuda_headers)),
    ("%{path}", shlex.quote(config.environment["PATH"])),
    ("%mlir_lib_dir", config.llvm_lib_dir),
    ("%plugin", shlex.quote(str(build_dir / "lib" / "WeftPlugin.so"))),
    ("%build_dir", shlex.quote(str(install_from))),
    ("%cmake", shlex.quote(str(Path(config.python).with_name("cmake")))),
]
