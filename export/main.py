"""The same as `keras-sod export`."""

import os
import sys

from keras_sod.cli.main import main

if __name__ == "__main__":
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # where `bazel run` was typed
    main(["export", *sys.argv[1:]])
