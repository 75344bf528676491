"""The same as `toy analyze`."""

from toy.cli.main import program

if __name__ == "__main__":
    program("analyze")
