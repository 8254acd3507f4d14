# RUN: %python %s %t
"""`weft chat` answers a prompt, lines from a pipe, or someone at a terminal."""

import os
import pty
import select
import signal
import subprocess
import sys
import unicodedata
from pathlib import Path

from support.runner import run_tests
from support.text_model import (
    BOS,
    CONTEXT,
    continue_greedily,
    decode,
    encode_turns,
    write_folder,
)

FOLDER = write_folder(Path(sys.argv[1], "model"))
CHAT = [sys.executable, "-X", "utf8", "-m", "weft", "chat", "--threads=1"]


def chat(*words, lines="", status=0):
    done = subprocess.run([*CHAT, *words], input=lines.encode(), capture_output=True)
    assert done.returncode == status, done.stderr.decode()
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def answer(prompt, count):
    return decode(continue_greedily(prompt, count))


def as_printed(text):
    kept = (x for x in text if x in "\t\n" or unicodedata.category(x) != "Cc")
    return "".join(kept) + "\n"


def test_one_prompt(_):
    expected = answer(encode_turns("Hi", system="S"), 60)
    assert as_printed(expected) != expected + "\n", "no control character to remove"
    printed = chat(FOLDER, "--system", "S", "Hi", "--max-new-tokens=60")
    assert printed == (as_printed(expected), ""), printed
    printed = chat(FOLDER, "Hi", "--raw", "--max-new-tokens=9", "--skip=fuse-rope")
    assert printed == (as_printed(answer([BOS, *b"Hi"], 9)), ""), printed


def test_lines_are_one_conversation(_):
    first = answer(encode_turns("Hi"), 5)
    second = answer(encode_turns("Hi", first, "Go on"), 5)
    lines = f"Hi\r\n\n{'x' * CONTEXT}\nGo on"
    printed, errors = chat(FOLDER, "--max-new-tokens=5", lines=lines, status=1)
    assert printed == as_printed(first) + as_printed(second), printed
    assert errors.startswith("error: the prompt has"), errors


def test_errors(folder):
    assert "top_p must be" in chat(FOLDER, "--top-p=2", status=1)[1]
    assert "--tpo-p" in chat(FOLDER, "--tpo-p=1", status=2)[1]
    assert "no tokenizer.json" in chat(folder, status=1)[1]
    write_folder(folder, {"chat_template.jinja": "{{ raise_exception('a\x1b[2Jb') }}"})
    assert chat(folder, "Hi", status=1)[1].endswith("failed: a[2Jb\n")


def test_ctrl_c_ends_only_the_answer(folder):
    # Nothing but Ctrl-C ends this answer soon.
    write_folder(folder, {"generation_config.json": {"eos_token_id": []}})
    terminal, device = pty.openpty()
    words = [*CHAT, folder, "--kv-cache=65536", "--temperature=1"]
    with subprocess.Popen(
        words,
        stdin=device,
        stdout=subprocess.PIPE,
        stderr=device,
        # lit may have been started in the background, which ignores the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:

        def wait_for_prompt():
            seen = b""
            while not seen.endswith(b"> "):
                ready = select.select([terminal, process.stdout], [], [], 60)[0]
                assert ready, seen
                if terminal in ready:
                    seen += os.read(terminal, 4096)
                else:
                    assert process.stdout.read1(), seen
            assert b"filled the cache" not in seen

        try:
            for _ in range(2):
                wait_for_prompt()
                os.set_blocking(process.stdout.fileno(), False)
                process.stdout.read()
                os.set_blocking(process.stdout.fileno(), True)
                os.write(terminal, b"Hi\n")
                assert process.stdout.read(20)
                process.send_signal(signal.SIGINT)
            wait_for_prompt()
            os.write(terminal, b"\x04")
            assert process.wait(60) == 0
        finally:
            process.kill()


run_tests(globals())
