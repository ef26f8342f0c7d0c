"""ONNX Runtime and OpenVINO as inference peers, on a minimal graph of standard nodes."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from pyopinion.diagnostics.cases import Problem
from pyopinion.diagnostics.contenders import Contender, real_steps
from pyopinion.nn.backends.onnx import describe_node
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.frozen import Precision

SPIN_SECONDS = 0.06


def feeds_of(problem: Problem) -> dict[str, np.ndarray]:
    feeds = {"x0": problem.input.numpy()}
    if problem.case.form != "dense":
        feeds["lengths"] = problem.lengths.int().numpy()
    for letter, state in zip("hc", problem.state, strict=False):
        for index, part in enumerate(state.chunk(problem.case.layers)):
            feeds[f"{letter}{index}"] = part.numpy()
    return feeds


def onnx_model(problem: Problem, feeds: dict[str, np.ndarray]) -> bytes:
    call = problem.layer.describe_call(problem.input, None, None)
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
        )
        for name, value in feeds.items()
    ]
    constants = [numpy_helper.from_array(np.array(problem.d_output.shape), "shape")]
    nodes = []
    for index in range(call.layers()):
        kind, attributes, weights = describe_node(call.layer(index, call.input))
        names = [f"{letter}{index}" for letter in "WRB"]
        constants += map(numpy_helper.from_array, (w.detach().numpy() for w in weights), names)
        names += ["lengths" if "lengths" in feeds else ""] * (len(feeds) > 1)
        names += [f"{letter}{index}" for letter in "hc"[: len(problem.state)]]
        output = f"y{index}"
        nodes.append(helper.make_node(kind, [f"x{index}", *names], [output], **attributes))
        if call.directions == 2:
            nodes.append(
                helper.make_node("Transpose", [output], [output := f"t{index}"], perm=[0, 2, 1, 3])
            )
        nodes.append(helper.make_node("Reshape", [output, "shape"], [f"x{index + 1}"]))
    result = helper.make_tensor_value_info(f"x{call.layers()}", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "layer", inputs, [result], constants)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9
    ).SerializeToString()


def quantised(model: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        logging.disable(logging.WARNING)  # its advice on pre-processing is for other operators
        quantize_dynamic(onnx.load_from_string(model), path)
        logging.disable(logging.NOTSET)
        return path.read_bytes()


def on_onnx_runtime(model: bytes, feeds: dict[str, np.ndarray]) -> Callable[[], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)[0]


def on_openvino(model: bytes, feeds: dict[str, np.ndarray], hint: str) -> Callable[[], np.ndarray]:
    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": hint,
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def runtime_peers(problem: Problem, precision: Precision = "float32") -> list[Contender]:
    """Neither has a gated cell. Both keep prepacked weights and, here, get fixed shapes."""
    node = CELL_BY_NAME[problem.case.cell].onnx
    if node is None:
        return []
    feeds, real = feeds_of(problem), real_steps(problem)
    model = onnx_model(problem, feeds)
    runs = {}
    if precision == "float32":
        runs["ONNX Runtime"] = on_onnx_runtime(model, feeds)
        runs["OpenVINO"] = on_openvino(model, feeds, "f32")
    elif precision == "bfloat16":
        runs["OpenVINO bfloat16"] = on_openvino(model, feeds, "bf16")
    elif node.name == "LSTM":  # the only one that it quantises
        runs["ONNX Runtime int8"] = on_onnx_runtime(quantised(model), feeds)

    def to_padded(output: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(output) * real

    return [
        Contender(name, run, to_padded, lingers=SPIN_SECONDS, precision=precision)
        for name, run in runs.items()
    ]
