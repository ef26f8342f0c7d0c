"""Bad calls: each takes a layer and a good input, and gives the arguments."""

import torch
from layers import has_pair, make_state


def changed_state(layer, change):
    state = make_state(layer, 4)
    return tuple(map(change, state)) if has_pair(layer) else change(state)


MISTAKES = {
    "four dimensions": lambda layer, input: (input[None],),
    "one dimension": lambda layer, input: (input[0, 0],),
    "wrong features": lambda layer, input: (input[..., :2],),
    "wrong dtype": lambda layer, input: (input.float(),),
    "integers": lambda layer, input: (input.long(),),
    "no steps": lambda layer, input: (input[:0],),
    "state's batch": lambda layer, input: (input, make_state(layer, 3)),
    "state's layers": lambda layer, input: (input, changed_state(layer, lambda s: s[:2])),
    "state's dtype": lambda layer, input: (input, changed_state(layer, torch.Tensor.float)),
    "unbatched state": lambda layer, input: (input, make_state(layer)),
    "batched state": lambda layer, input: (input[:, 0], make_state(layer, 1)),
}
