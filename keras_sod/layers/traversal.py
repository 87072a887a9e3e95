"""Traversal of nested layers, for which Keras has no public function."""

import keras


def list_layers(root: keras.Layer) -> list[keras.Layer]:
    """Return `root` and every layer nested in it, once each, parents before their children."""
    visited: dict[int, keras.Layer] = {}

    def visit_value(value: object) -> None:
        if isinstance(value, keras.Layer) and id(value) not in visited:
            visited[id(value)] = value
            is_model = isinstance(value, keras.Model)
            visit_value(value.layers if is_model else _list_public_attributes(value))
        elif isinstance(value, list | tuple | dict):
            for item in value.values() if isinstance(value, dict) else value:
                visit_value(item)

    visit_value(root)
    return list(visited.values())


def _list_public_attributes(layer: keras.Layer) -> list[object]:
    return [value for name, value in vars(layer).items() if not name.startswith("_")]


def refresh_normalization_layers(root: keras.Layer) -> None:
    """Call this after `set_weights`: `Normalization` caches its statistics as constants."""
    for layer in list_layers(root):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
