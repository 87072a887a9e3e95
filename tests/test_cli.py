import subprocess
import sys

import pytest
from support import run_python

from keras_sod.cli import export, train
from keras_sod.cli.flags import Flags
from keras_sod.cli.main import COMMANDS
from keras_sod.cli.process import discard_output
from keras_sod.errors import InputError, warn
from keras_sod.utils.native_output import output_suppressor


def test_help_does_not_import_tensorflow():
    script = (
        "import sys; "
        "from keras_sod.cli.main import COMMANDS, run_cli; run_cli(['models']); run_cli([]); "
        "[run_cli([name, '--help']) for name in COMMANDS]; assert 'tensorflow' not in sys.modules"
    )
    output_text = run_python("-c", script).stdout
    assert all(f"Usage: keras-sod {name}" in output_text for name in COMMANDS)


def test_closed_pipe_exits_without_traceback():
    command = [sys.executable, "-m", "keras_sod", "models"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_flags_are_parsed_to_field_types():
    train.define_flags(flags := Flags())
    arguments = (
        "--size=64,96 --nocpfe --flip=false --levels 4,5 --clip_norm=none --epochs=2.5 --scales=1"
    )
    assert flags.parse_arguments(arguments.split(), False)[0] == {
        "size": (64, 96),
        "cpfe": False,
        "flip": False,
        "levels": (4, 5),
        "clip_norm": None,
        "epochs": 2.5,
        "scales": (1.0,),
    }


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass another `output`.", "Pass another --output."),
        ("`precision=fp32` or `model=my runs/a=1`", "--precision=fp32 or --model=my runs/a=1"),
        ("`init=runs/a` and `max_batch`", "`init=runs/a` and --max_batch"),
        ("Run `keras-sod models` on `output.png`", "Run `keras-sod models` on `output.png`"),
        ("Cannot read a`b.png. Check `data`.", "Cannot read a`b.png. Check --data."),
    ],
)
def test_messages_spell_parameters_as_flags(cli, message, expected, monkeypatch):
    def run_command(*_):
        warn(message)
        raise InputError(message)

    monkeypatch.setattr(export, "run_command", run_command)
    result = cli("export", "--model=a", "--format=onnx", "--output=b")
    assert result == (1, f"Warning: {expected}\nError: {expected}\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --batchsize=4", "Did you mean '--batch_size'"),
        ("train --model=pfaunt", "Did you mean 'pfaunet'"),
        ("train --steps=many", "--steps cannot be 'many'"),
        ("train --steps", "Missing value"),
        ("train --steps=0", "--steps must be at least 1"),
        ("train --steps=5 --epochs=5", "Give one of"),
        ("train --size=100", "96 or 128"),
        ("train --precision=fp16", "Unknown precision"),
        ("train --perception=fc", "Unknown option 'perception'"),
        ("train --data=nowhere", "nowhere is not a directory"),
        ("train --data=", "--data is empty"),
        ("train --strategy=multi_worker", "TF_CONFIG"),
        ("train prnet", "Unexpected argument 'prnet'"),
        ("evaluate", "--data is required"),
        ("evaluate --data=.", "one of --model and --predictions"),
        ("predict a.jpg", "No such file"),
        ("predict a.jpg --model=nowhere", "nowhere does not exist"),
        ("predict --model=nowhere", "Pass at least one image"),
    ],
)
def test_invalid_input_prints_one_error_line(cli, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    token = output_suppressor.set(discard_output)  # as `main` does
    try:
        status, output_text = cli(*arguments.split())
    finally:
        output_suppressor.reset(token)
    assert (status, output_text.count("\n")) == (1, 1)
    assert message in output_text
    assert not list(tmp_path.iterdir())
