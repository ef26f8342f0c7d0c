"""`resets` for kernels that know nothing of it: each sequence is cut where its state is zeroed.

The pieces are sequences laid end to end. A sequence's first piece, which may be empty, starts from
its initial state, and its last gives the final one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import layout
from pyopinion.nn.call import Call, Gradients, Optionals, Results, Wanted
from pyopinion.nn.validation import check_counts


class Pieces:
    def __init__(self, call: Call) -> None:
        assert call.resets is not None
        check_counts(call)
        rows = layout.padded_rows(call).T
        self._shape, self._batch = call.input.shape[:-1], call.batch()
        owners, steps = (rows < call.rows()).nonzero(as_tuple=True)
        self._rows = rows[owners, steps]
        cuts = call.resets.flatten()[self._rows]
        counts = 1 + torch.bincount(owners[cuts], minlength=self._batch)
        self._last = counts.cumsum(0) - 1
        self._first = self._last - counts + 1
        self._owners = torch.repeat_interleave(counts)
        self._lengths = torch.bincount(owners + cuts.cumsum(0), minlength=len(self._owners))

    def cut(self, call: Call) -> Call:
        return call._replace(
            input=self.gather(call.input),
            h0=self.spread(call.h0, self._first),
            c0=self.spread(call.c0, self._first),
            mask=None if call.mask is None else call.mask[:, self._owners],
            lengths=self._lengths,
            batch_sizes=None,
            resets=None,
        )

    def gather(self, values: Tensor | None) -> Any:
        return None if values is None else values.flatten(0, -2).index_select(0, self._rows)

    def scatter(self, rows: Tensor | None) -> Any:
        if rows is None:
            return None
        values = rows.new_zeros((*self._shape, rows.shape[1]))
        values.flatten(0, -2).index_copy_(0, self._rows, rows)
        return values

    def spread(self, states: Tensor | None, places: Tensor) -> Tensor | None:
        if states is None:
            return None
        if states.dim() != 3 or states.shape[1] != self._batch:
            raise ValueError("a state has the wrong shape")
        zeros = states.new_zeros((len(states), len(self._owners), states.shape[2]))
        return zeros.index_copy_(1, places, states)

    @staticmethod
    def pick(states: Tensor | None, places: Tensor) -> Any:
        return None if states is None else states.index_select(1, places)

    def forward(self, kernel: Callable[[Call, bool], Results], call: Call, save: bool) -> Results:
        output, h_n, c_n, saved, _ = kernel(self.cut(call), save)
        h_n, c_n = self.pick(h_n, self._last), self.pick(c_n, self._last)
        return Results(self.scatter(output), h_n, c_n, saved, context=self)

    def backward(
        self,
        kernel: Callable[..., Gradients],
        call: Call,
        saved: Tensor,
        d_results: Optionals,
        wanted: Wanted,
    ) -> Gradients:
        d_final = (self.spread(d_state, self._last) for d_state in d_results[1:])
        d = kernel(self.cut(call), saved, (self.gather(d_results[0]), *d_final), wanted)
        d_h0, d_c0 = self.pick(d.h0, self._first), self.pick(d.c0, self._first)
        return Gradients(self.scatter(d.input), d.weights, d_h0, d_c0)
