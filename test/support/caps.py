"""Commands that run under a cap on memory, processor time or the size of files."""

from support.tools import Word

# Address space would also count the shared libraries and each thread's reserve.
MEMORY_AND_TIME = ("--data=1073741824", "--cpu=20", "--stack=8388608")


def capped(*command: Word) -> list[Word]:
    return ["prlimit", *MEMORY_AND_TIME, *command]


def on_full_disk(room: int, *command: Word) -> list[Word]:
    """A write past `room` bytes of a file fails with no signal, as on a full disk."""
    limited = ["prlimit", f"--fsize={room}", *command]
    return ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh", *limited]
