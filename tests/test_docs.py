"""The manual's commands and snippets run, and its links resolve."""

import re
import shlex
import shutil

import pytest
from support import ROOT, read_code_blocks, save_image
from test_video import write_video

import keras_sod
from keras_sod.cli import train
from keras_sod.cli.flags import Flags
from keras_sod.models.registry import get_model_options
from keras_sod.training.recipes import Recipe

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


def shorten_command(command):
    """The arguments of `keras-sod`, with any training cut to one small step."""
    arguments = shlex.split(command, comments=True)[1:]
    if arguments[0] != "train":
        return arguments
    return [*(x for x in arguments if not x.startswith("--minutes")), "--steps=1", "--size=64"]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if read_code_blocks(page, "sh") or read_code_blocks(page, "python")],
)
def test_examples_run(page, trained, shapes, scene, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = "".join(read_code_blocks(page, "sh"))
    if "--output=runs/mine" not in commands:
        shutil.copytree(trained, "runs/mine")
    for name in ("my_set", "my_test_set"):
        shutil.copytree(shapes, name)
    save_image(tmp_path / "photo.jpg", scene[0])
    write_video(tmp_path / "clip.mp4", scene[0])
    if "--predictions=masks" in commands:
        shutil.copytree("my_set/masks", "masks")
    for command in commands.splitlines():
        status, printed = cli(*shorten_command(command))
        assert status == 0, printed
    for snippet in read_code_blocks(page, "python"):
        exec(snippet, {})


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "keras_sod/pretrained/README.md"])
def test_links_resolve_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_api_page_lists_every_public_name():
    listed = re.findall(r"`(\w+)[(`]", (ROOT / "docs/api.md").read_text())
    assert set(keras_sod.__all__) <= set(listed)


def test_ablation_rows_are_distinct_configurations():
    rows = re.findall(r"^\| I.*`(--model.*)` \|$", (ROOT / "docs/models.md").read_text(), re.M)
    systems = set()
    for row in rows:
        train.define_flags(flags := Flags())
        given, _ = flags.parse_arguments(row.split(), takes_inputs=False)
        recipe = Recipe(
            **{name: given.pop(name) for name in Recipe.get_field_names() if name in given}
        )
        fixed_from = given.pop("fixed_from", None)
        systems.add((get_model_options(given.pop("model"), **given), recipe, fixed_from))
    assert len(systems) == len(rows) == 16 + 7 + 4 + 2
