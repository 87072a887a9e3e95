"""The int8 forms of an ONNX graph."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from keras_sod.exporters.request import ExportRequest

# Full-range weights overflow on processors without VNNI.
_WEIGHT_OPTIONS = {"per_channel": True, "reduce_range": True}


def quantize_convolutions(
    model: onnx.ModelProto, request: ExportRequest, path: Path, symmetric: bool
) -> None:
    """Insert Q/DQ pairs. TensorRT takes only the symmetric form, which onnxruntime runs slowly."""
    quant_types = quantization.QuantType
    # TensorRT fuses an Add only into a Conv, and rejects a quantized constant in any other Add.
    conv_outputs = {node.output[0] for node in model.graph.node if node.op_type == "Conv"}
    add_nodes = (node for node in model.graph.node if node.op_type == "Add")
    unfused_names = [
        node.name for node in add_nodes if symmetric and conv_outputs.isdisjoint(node.input)
    ]
    quantization.quantize_static(
        model,
        path,
        _CalibrationReader(request),
        op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
        nodes_to_exclude=unfused_names,
        activation_type=quant_types.QInt8 if symmetric else quant_types.QUInt8,
        extra_options={"ActivationSymmetric": symmetric, "QuantizeBias": not symmetric},
        **_WEIGHT_OPTIONS,
    )


def quantize_kernels(model: onnx.ModelProto, path: Path) -> None:
    """Store kernels as int8 with Cast and Mul, which onnxruntime folds at load, unlike DQ."""
    names = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in [x for x in model.graph.initializer if x.name in names]:
        name, kernel = tensor.name, numpy_helper.to_array(tensor)
        scale = abs(kernel).max(axis=(1, 2, 3), keepdims=True).clip(1e-30) / 127
        tensor.CopyFrom(numpy_helper.from_array(np.round(kernel / scale).astype("i1"), f"{name}_q"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
        cast_node = helper.make_node(
            "Cast", [f"{name}_q"], [f"{name}_f"], to=onnx.TensorProto.FLOAT
        )
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}_f", f"{name}_scale"], [name]))
        model.graph.node.insert(0, cast_node)
    onnx.save(model, path)


def quantize_dense_layers(path: Path) -> None:
    """Quantize MatMul dynamically, since no static scale suits a transformer's outliers."""
    quantization.quantize_dynamic(path, path, ["MatMul"], **_WEIGHT_OPTIONS)


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, request: ExportRequest) -> None:
        self._feeds = (
            {"images": pixels[None].astype(np.float32)} for pixels in request.calibration_images
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)
