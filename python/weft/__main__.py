"""The command `weft`."""

import argparse
import sys


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="weft", epilog="opt-tool compiles models, and weft-run runs them."
    )
    parser.add_argument("command", choices=["chat"], help="talk to a language model")
    # The command parses the rest, as a subparser cannot take flags before a prompt.
    parser.parse_args(sys.argv[1:2])
    try:
        from weft._text import command

        sys.exit(command.run(sys.argv[2:]))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
