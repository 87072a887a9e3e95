"""The examples in the docstrings of the layers and of the model functions run as written."""

import doctest

import keras
import numpy as np
import pytest

import keras_sod
from keras_sod import layers

PUBLIC_OBJECTS = [
    *(getattr(layers, name) for name in layers.__all__),
    keras_sod.create_model,
    keras_sod.load_model,
]


@pytest.mark.parametrize("public_object", PUBLIC_OBJECTS, ids=lambda x: x.__name__)
def test_docstring_example_gives_stated_output(public_object):
    namespace = {"keras": keras, "keras_sod": keras_sod, "np": np}
    namespace[name := public_object.__name__] = public_object
    example = doctest.DocTestParser().get_doctest(public_object.__doc__, namespace, name, None, 0)
    assert not doctest.DocTestRunner().run(example).failed
