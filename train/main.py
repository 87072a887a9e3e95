"""The same as `keras-sod train`."""

import os
import sys

from keras_sod.cli.main import main

if __name__ == "__main__":
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))  # where `bazel run` was typed
    main(["train", *sys.argv[1:]])
