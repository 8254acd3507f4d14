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
    PATH=os.pathsep.join(
        [config.weft_tools_dir, config.llvm_tools_dir, config.environment["PATH"]]
    ),
    PYTHONPATH=config.test_source_root,
    PYTHONDONTWRITEBYTECODE="1",
    # lit already keeps every core busy.
    OPENBLAS_NUM_THREADS="1",
)

mpi_plugin = Path(config.weft_tools_dir).parent / "lib" / "libWeftMPI.so"
if shutil.which("mpirun") and mpi_plugin.exists():
    config.available_features.add("mpi")
    config.environment.update(
        OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1"
    )

if shutil.which("chromium"):
    config.available_features.add("browser")

python = shlex.quote(config.python)
config.substitutions += [
    ("%check-values", f"{python} -m support.check_values --scratch %t.values"),
    ("%python", python),
    ("%mlir_lib_dir", config.llvm_lib_dir),
]
