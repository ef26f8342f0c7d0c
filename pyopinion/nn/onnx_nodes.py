"""The layers as standard ONNX nodes."""

from pyopinion.nn.call import Call, Outputs


def is_exporting() -> bool:
    return False


def run(call: Call) -> Outputs:
    raise NotImplementedError
