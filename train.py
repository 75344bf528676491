"""The same as `toy train`."""

from toy.cli.main import program

if __name__ == "__main__":
    program("train")
