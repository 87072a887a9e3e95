import pytest
from support import ROOT, run_python
from test_contract import LAYER_NAMES

COMPILED_OFTEN = "dynamic_spatial_shapes or fits_saves_and_reloads or test_contract"
CONTRACTS = [f"tests/test_contract.py::test_contract[{name}]" for name in LAYER_NAMES]
FILES = [f"tests/test_{name}.py" for name in ("layers", "losses", "metrics", "augmentation")]


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param([*FILES, "-k", f"not ({COMPILED_OFTEN})"], id="layers"),
        pytest.param(
            ["tests/test_keras_workflow.py", "-k", "not (fit_evaluate and fpn)"], id="fit"
        ),
        pytest.param([*FILES, *CONTRACTS, "-k", COMPILED_OFTEN], id="contracts"),
    ],
)
def test_keras_ops_tests_pass_on_jax(arguments):
    settings = {"KERAS_BACKEND": "jax", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    result = run_python("-m", "pytest", "-q", *arguments, env=settings, cwd=ROOT)
    assert " passed" in result.stdout
    assert "skipped" not in result.stdout
