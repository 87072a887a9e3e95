from pathlib import Path

import numpy as np
import onnxruntime

from keras_sod.inference.runtimes import get_input_size
from keras_sod.utils.cpu import get_cpu_count
from keras_sod.utils.image_io import UInt8Array


class OnnxRuntime:
    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = get_cpu_count()
        # Spin-waiting would take CPU time from the threads that decode and encode images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        available_providers = onnxruntime.get_available_providers()
        providers = [
            x for x in ("CUDAExecutionProvider", "CPUExecutionProvider") if x in available_providers
        ]
        self._session = onnxruntime.InferenceSession(path, options, providers)
        [input_info], [output_info] = self._session.get_inputs(), self._session.get_outputs()
        self.size = get_input_size(input_info.shape, output_info.shape)

    def __call__(self, pixels: UInt8Array) -> np.ndarray:
        [masks] = self._session.run(None, {"images": pixels[None].astype(np.float32)})
        return masks[0, ..., 0]


open_model = OnnxRuntime
