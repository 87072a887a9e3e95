"""Dispatches a command, and reports invalid input as one line and an exit status."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from keras_sod import __version__
from keras_sod.cli.flags import Flags
from keras_sod.cli.process import configure_process, print_input_warnings
from keras_sod.errors import InputError, describe_exception, is_out_of_memory, require_choice
from keras_sod.utils.console import console

COMMANDS = {
    "train": "Train a model on images and masks",
    "predict": "Write cutouts, masks and other effects for images and videos",
    "evaluate": "Score a model, or a directory of saliency maps",
    "export": "Write a model for TF Serving, TFLite, ONNX or TensorRT",
    "models": "List the architectures and the trained models",
    "regulation": "Plot the weights that a PR block gives to each feature",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    configure_process(arguments[0] if arguments else None)
    try:
        status = run_cli(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # a reader such as `head` closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        status = 141
    sys.exit(status)


def run_cli(arguments: Sequence[str]) -> int:
    name, *command_arguments = arguments or ["--help"]
    if name in ("-h", "--help", "help"):
        print("Usage: keras-sod COMMAND [--help] [flags]\n")
        print("\n".join(f"  {command:<12}{summary}" for command, summary in COMMANDS.items()))
        return 0
    if name == "--version":
        print(__version__)
        return 0
    flags = Flags()
    try:
        require_choice("command", name, COMMANDS)
        command = importlib.import_module(f"keras_sod.cli.{name}")
        command.define_flags(flags)
        if {"-h", "--help"} & set(command_arguments):
            print(f"{COMMANDS[name]}.\n\nUsage: {command.__doc__}\n\n{flags.format_help()}")
            return 0
        takes_inputs = getattr(command, "TAKES_INPUTS", False)
        values, inputs = flags.parse_arguments(command_arguments, takes_inputs)
        with print_input_warnings(flags.format_message):
            return command.run_command(values, inputs) or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        raise
    except InputError as error:
        message = flags.format_message(str(error))
    except Exception as error:
        if not (isinstance(error, OSError) or is_out_of_memory(error)):
            raise
        subject = getattr(error, "filename", None) or f"Cannot {name}"
        message = f"{subject}: {describe_exception(error)}."
    console.print(f"Error: {message}")
    return 1
