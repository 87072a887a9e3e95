"""The entry point of `bazel test`, which runs a script and not a command."""

import sys

import pytest

if __name__ == "__main__":
    sys.exit(pytest.main(sys.argv[1:]))
