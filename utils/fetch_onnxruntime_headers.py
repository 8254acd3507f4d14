"""Fetches ONNX Runtime's C headers from conda-forge, since its wheel has none.

Usage: fetch_onnxruntime_headers.py VERSION FOLDER
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_and_extract


async def fetch(version: str, folder: Path) -> None:
    # The headers are the same for all platforms.
    spec = f"onnxruntime-cpp =={version} *_cpu"
    found = await Gateway().query(
        ["conda-forge"], ["linux-64"], [spec], recursive=False
    )
    package = found[0][0]
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        await download_and_extract(Client(), package.url, Path(work), package.sha256)
        header = next(Path(work).rglob("onnxruntime_c_api.h"))
        # Renamed last, so that half a download is never taken for a whole one.
        shutil.move(header.parent, folder)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], Path(sys.argv[2])))
