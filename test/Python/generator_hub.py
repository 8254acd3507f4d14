# RUN: %python %s %t
"""weft.Generator downloads only what it needs, from a stand-in for the hub."""

import hashlib
import json
import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import onnx

import weft
from support.runner import run_tests
from support.text_model import (
    MODEL,
    assert_raises,
    continue_greedily,
    encode_turns,
    write_folder,
)

NAME, COMMIT = "someone/tiny", "1" * 40
SCRATCH = Path(sys.argv[1]).absolute()
shutil.rmtree(SCRATCH, ignore_errors=True)
REPOSITORY = write_folder(
    SCRATCH / "repository",
    {"model.onnx": None, "onnx/other.onnx": MODEL, "model.safetensors": "unused"},
)
onnx.save(
    onnx.load_from_string(MODEL.SerializeToString()),
    REPOSITORY / "onnx/model.onnx",
    save_as_external_data=True,
    location="weights[0].bin",
)
FILES = {
    str(file.relative_to(REPOSITORY)): file.read_bytes()
    for file in REPOSITORY.rglob("*.*")
}
downloads = []


def digest(name):
    return hashlib.sha1(FILES[name]).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, tag = unquote(urlsplit(self.path).path), "none"
        if path.startswith(f"/api/models/{NAME}/tree/"):
            listing = [
                {"type": "file", "path": x, "size": len(FILES[x]), "oid": digest(x)}
                for x in FILES
            ]
            body = json.dumps(listing).encode()
        elif path.startswith(f"/api/models/{NAME}"):
            siblings = [{"rfilename": name} for name in FILES]
            body = json.dumps(
                {"id": NAME, "sha": COMMIT, "siblings": siblings}
            ).encode()
        elif (name := path.removeprefix(f"/{NAME}/resolve/{COMMIT}/")) in FILES:
            body, tag = FILES[name], digest(name)
            if self.command == "GET":
                downloads.append(name)
        else:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{tag}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


SERVER = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
threading.Thread(target=SERVER.serve_forever, args=[0.01], daemon=True).start()
os.environ.update(
    HF_ENDPOINT=f"http://127.0.0.1:{SERVER.server_port}",
    HF_HOME=str(SCRATCH / "home"),
    HF_HUB_DISABLE_TELEMETRY="1",
    no_proxy="127.0.0.1",
)


def check(**keywords):
    answer = weft.Generator(NAME, threads=1, **keywords).generate(
        "Hi", max_new_tokens=5
    )
    assert answer.tokens == continue_greedily(encode_turns("Hi"), 5)


def test_downloads(_):
    check()
    unused = {"onnx/other.onnx", "model.safetensors"}
    assert sorted(downloads) == sorted(FILES.keys() - unused), downloads
    downloads.clear()
    check(file="onnx/other.onnx")
    assert downloads == ["onnx/other.onnx"], downloads


def test_what_the_hub_lacks(_):
    assert_raises(weft.Error, "from the hub", weft.Generator, "someone/else")
    listed = "onnx/other.onnx"
    assert_raises(weft.Error, listed, weft.Generator, NAME, file="onnx/absent.onnx")


def test_a_second_use_needs_no_hub(_):
    check()
    SERVER.shutdown()
    SERVER.server_close()
    check()


run_tests(globals())
