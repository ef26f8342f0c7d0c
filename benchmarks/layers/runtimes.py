"""ONNX Runtime and OpenVINO as inference peers, on a minimal graph of standard nodes."""

import numpy as np
import onnxruntime
import openvino
import torch
from onnx import TensorProto, helper, numpy_helper

from pyopinion.diagnostics.cases import Problem
from pyopinion.diagnostics.contenders import Contender, real_steps
from pyopinion.nn.backends.onnx import describe_node
from pyopinion.nn.cells import CELL_BY_NAME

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


def runtime_peers(problem: Problem) -> list[Contender]:
    """Neither has a gated cell. Both keep prepacked weights and, here, get fixed shapes."""
    if CELL_BY_NAME[problem.case.cell].onnx is None:
        return []
    feeds, threads, real = feeds_of(problem), torch.get_num_threads(), real_steps(problem)
    model = onnx_model(problem, feeds)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    core = openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    runs = {
        "ONNX Runtime": lambda: session.run(None, feeds)[0],
        "OpenVINO": lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0],
    }
    return [
        Contender(name, run, lambda output: torch.from_numpy(output) * real, lingers=SPIN_SECONDS)
        for name, run in runs.items()
    ]
