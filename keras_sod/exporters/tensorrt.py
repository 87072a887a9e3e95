"""TensorRT engines, built from the ONNX export, whose graph carries the precision."""

from pathlib import Path

from keras_sod.errors import InputError
from keras_sod.exporters import onnx
from keras_sod.exporters.request import ExportRequest, WriteResult
from keras_sod.inference.runtimes.tensorrt import import_cuda, import_tensorrt

is_export = onnx.is_export  # an engine keeps the names of its network and its layers


def write_export(request: ExportRequest, path: Path) -> WriteResult:
    trt = import_tensorrt()
    onnx_path = path.with_suffix(".onnx")
    onnx.write_export(request, onnx_path, for_tensorrt=True)

    errors: list[str] = []

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def log(self, severity: int, message: str) -> None:
            if int(severity) <= int(self.ERROR):
                errors.append(message)

    logger = Logger()
    try:
        builder = trt.Builder(logger)
    except TypeError as error:  # raised by the bindings if the builder cannot initialize
        raise InputError("tensorrt needs an NVIDIA GPU; tensorrt-rtx builds without.") from error
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx_path.read_bytes()):
        raise InputError(f"TensorRT cannot parse this model: {parser.get_error(0).desc()}")
    network.name = onnx.GRAPH_NAME
    profile = builder.create_optimization_profile()
    profile.set_shape(
        "images", *((batch_size, *request.size, 3) for batch_size in (1, 1, request.max_batch))
    )
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    if request.precision == "fp32" and hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and with fp16's mantissa
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise InputError(
            f"TensorRT cannot build this model in {request.precision}: {' '.join(errors)}"
        )
    path.write_bytes(engine)

    note = f"Built by {trt.__name__} {trt.__version__} for batches up to {request.max_batch}."
    if import_cuda() is None:
        return WriteResult(f"{note} No GPU was found, so its ONNX source was validated.", onnx_path)
    return WriteResult(note)
