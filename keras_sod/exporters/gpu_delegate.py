"""A compatibility check for LiteRT's GPU delegate. TensorFlow's analyzer accepts every file."""

from collections.abc import Iterator
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_BROADCASTING_OPS = frozenset("ADD DIV MAXIMUM MINIMUM MUL POW SQUARED_DIFFERENCE SUB".split())
_SUPPORTED_OPS = _BROADCASTING_OPS | frozenset(
    """ABS AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTH_TO_SPACE DEPTHWISE_CONV_2D
    DEQUANTIZE EXP FULLY_CONNECTED GELU HARD_SWISH LOG LOGISTIC MAX_POOL_2D MEAN NEG PAD PRELU
    QUANTIZE REDUCE_MAX RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE
    SOFTMAX SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE STRIDED_SLICE SUM TANH TRANSPOSE
    TRANSPOSE_CONV""".split()
)


def find_gpu_delegate_incompatibilities(path: Path) -> list[str]:
    """List the operations that would fall back to the CPU, by LiteRT's `model_builder.cc`."""
    model = flatbuffer_utils.read_model_from_bytearray(path.read_bytes())
    return sorted(set(_iterate_incompatibilities(model)))


def _iterate_incompatibilities(model: schema.ModelT) -> Iterator[str]:
    graph, *other_subgraphs = model.subgraphs
    if other_subgraphs:
        yield "control flow"
    activations = set(graph.inputs)
    for operator in graph.operators:
        name = flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex)
        variable_inputs = [index for index in operator.inputs if index in activations]
        if name not in _SUPPORTED_OPS:
            yield name
        if not variable_inputs:  # such as the DEQUANTIZE of float16 weights
            continue
        activations.update(operator.outputs)
        shapes = [graph.tensors[index].shape for index in (*variable_inputs, *operator.outputs)]
        if any(len(shape) > 4 for shape in shapes):
            yield f"{name} above rank 4"
        if any(len(shape) == 4 and shape[0] != 1 for shape in shapes):
            yield f"{name} on another batch size"
        if name.startswith("RESIZE") and len(variable_inputs) > 1:
            yield f"{name} to a computed size"
        if name in _BROADCASTING_OPS and len({len(shape) for shape in shapes}) > 1:
            yield f"{name} across ranks"
