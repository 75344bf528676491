"""The same as `toy analyze`."""

import sys

from toy.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["analyze", *sys.argv[1:]]))
