"""Embed sentences with sentence-transformers, whose ONNX backend runs on Weft.

pip install -r examples/provider/requirements.txt
python examples/provider/sentence_embeddings.py build/lib/libWeftExecutionProvider.so
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import onnxruntime
from sentence_transformers import SentenceTransformer

MODEL = "Xenova/all-MiniLM-L6-v2"
PROVIDER = "WeftExecutionProvider"
TOLERANCE = 1e-4
SENTENCES = [
    "The weaver passes the shuttle from one side of the loom to the other.",
    "Cloth is made by interlacing two sets of threads.",
    "It rained.",
]


def embed(**settings: Any) -> Any:
    settings["file_name"] = "onnx/model.onnx"
    model = SentenceTransformer(MODEL, backend="onnx", model_kwargs=settings)
    return model.encode(SENTENCES, normalize_embeddings=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="weft.get_provider_path()")
    library = parser.parse_args().library.absolute()

    onnxruntime.register_execution_provider_library(PROVIDER, str(library))
    # Optional: a node that Weft leaves to ONNX Runtime is an error.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    vectors = embed(provider=PROVIDER, session_options=options)

    error = abs(vectors - embed(provider="CPUExecutionProvider")).max()
    print(f"similarities:\n{(vectors @ vectors.T).round(2)}")
    print(f"largest difference from ONNX Runtime alone: {error:.1e}")
    if not error < TOLERANCE:
        sys.exit("the embeddings differ")


if __name__ == "__main__":
    main()
