"""Frozen features of words in context, from a Hugging Face encoder.

A "word" may be any stretch of text: the classifier passes a document's sentences as its words.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tqdm import tqdm

from pyopinion import _cpu
from pyopinion.errors import InputError
from pyopinion.nn.frozen import Precision

Words = tuple[str, ...]

_LAYERS = 4  # the features are the mean of this many top layers
_LONGEST_WINDOW = 512
_BATCH_PIECES = 2048
_CPU_CALL_PIECES = 64  # a call reads all the weights, which costs as much as this many subwords
_PROBE = ("Critics", "called", "it", "unforgivably", "dull", ".")
_FINGERPRINT_SIZE = 32
_FINGERPRINT_TOLERANCE = 0.05  # far above the difference between devices


class _Window(NamedTuple):
    """One row of the encoder's input, and the word that each subword counts for, or -1."""

    pieces: list[int]
    words: list[int]


class Encoder:
    """`name` is a model on the Hugging Face Hub, or a folder."""

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            import transformers
        except ImportError:
            raise InputError(
                "an encoder needs transformers: pip install 'pyopinion[encoder]'"
            ) from None
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        library: Any = transformers
        library.logging.set_verbosity_error()
        library.logging.disable_progress_bar()
        try:
            self._tokenizer = library.AutoTokenizer.from_pretrained(
                name, add_prefix_space=True, trust_remote_code=False
            )
            model = library.AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the encoder {name!r} cannot be loaded: {error!s:.300}") from None
        if not self._tokenizer.is_fast:
            raise InputError(f"the tokenizer of {name!r} cannot align its subwords with words")
        self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(device)
        self._model.eval().requires_grad_(False)
        self._device = device
        positions = getattr(model.config, "max_position_embeddings", _LONGEST_WINDOW)
        # RoBERTa's first two positions are reserved.
        self._window = min(self._tokenizer.model_max_length, positions - 2, _LONGEST_WINDOW)
        self._cache: dict[Words, torch.Tensor] = {}
        self._fingerprint: list[float] = []
        self.width: int = model.config.hidden_size
        self.mask: str = self._tokenizer.mask_token or ""  # only a masked language model has one

    @classmethod
    def reopen(cls, name: str, fingerprint: list[float], device: torch.device) -> Self:
        """The encoder that gave these `settings`."""
        encoder = cls(name, device)
        found = encoder.fingerprint()
        if len(found) != len(fingerprint) or not np.allclose(
            found, fingerprint, atol=_FINGERPRINT_TOLERANCE
        ):
            raise InputError(f"the encoder {name!r} has changed since this model was trained on it")
        return encoder

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self._model.dtype
        return dtype

    def settings(self) -> dict[str, Any]:
        """For a model file."""
        return {"name": self.name, "fingerprint": self.fingerprint()}

    def fingerprint(self) -> list[float]:
        """Changes with the weights or the tokenizer, which a name alone does not pin."""
        if not self._fingerprint:
            self._fingerprint = self.features([_PROBE]).float().mean(0)[:_FINGERPRINT_SIZE].tolist()
        return self._fingerprint

    def lower(self, precision: Precision) -> None:
        """Compute in bfloat16 from now on, if `precision` allows it and the device has it.

        The encoder has no int8 form, so that means bfloat16 too.
        """
        if precision != "float32" and _has_bfloat16(self._device):
            self.fingerprint()  # of the exact weights, while they last
            self._model.bfloat16()

    def cached_features(self, sentences: Sequence[Words], progress: bool) -> torch.Tensor:
        """As `features`, computing a sentence only the first time that this encoder meets it."""
        new = [words for words in dict.fromkeys(sentences) if words not in self._cache]
        parts = self.features(new, progress).split([len(words) for words in new])
        self._cache.update(zip(new, parts, strict=False))
        return torch.cat([self._cache[words] for words in sentences])

    @torch.no_grad()
    def features(self, sentences: Sequence[Words], progress: bool = False) -> torch.Tensor:
        """float16 [words, width] on the CPU: the mean of each word's subwords, standardised."""
        total = sum(map(len, sentences))
        sums = torch.zeros(total + 1, self.width)  # the last row takes what counts for no word
        windows = sorted(self._windows(sentences), key=lambda window: -len(window.pieces))
        hidden = None if progress else True
        with tqdm(total=len(windows), desc="encoding", leave=False, disable=hidden) as bar:
            for batch in self._batches(windows):
                words = _padded([window.words for window in batch], -1).flatten()
                sums.index_add_(0, words % (total + 1), self._states(batch).flatten(0, 1).cpu())
                bar.update(len(batch))
        # Standardising each word makes the sum as good as the mean, and evens out encoders' scales.
        return torch.nn.functional.layer_norm(sums[:total], [self.width]).half()

    def _batches(self, windows: list[_Window]) -> Iterator[list[_Window]]:
        """`windows` come longest first. A batch ends where padding costs more than another call."""
        most_padding = _CPU_CALL_PIECES if self._device.type == "cpu" else _BATCH_PIECES
        batch: list[_Window] = []
        padding = 0
        for window in windows:
            width = len((batch[0] if batch else window).pieces)
            padding += width - len(window.pieces)
            if padding > most_padding or (len(batch) + 1) * width > _BATCH_PIECES:
                yield batch
                batch, padding = [], 0
            batch.append(window)
        if batch:
            yield batch

    def _states(self, batch: list[_Window]) -> torch.Tensor:
        pieces = _padded([window.pieces for window in batch], self._tokenizer.pad_token_id or 0)
        mask = _padded([[1] * len(window.pieces) for window in batch], 0)
        output = self._model(
            input_ids=pieces.to(self._device),
            attention_mask=mask.to(self._device),
            output_hidden_states=True,
        )
        return torch.stack(output.hidden_states[-_LAYERS:]).mean(dim=0, dtype=torch.float32)

    def _windows(self, sentences: Sequence[Words]) -> Iterator[_Window]:
        """Windows overlap by half, and a subword counts in the one where it has more context."""
        if not sentences:
            return
        texts = [[word.encode(errors="replace").decode() for word in words] for words in sentences]
        encoded = self._tokenizer(texts, is_split_into_words=True)
        first_word = 0
        for row, sentence in enumerate(sentences):
            pieces = encoded["input_ids"][row]
            words = [-1 if word is None else first_word + word for word in encoded.word_ids(row)]
            first_word += len(sentence)
            real = [position for position, word in enumerate(words) if word >= 0]
            if not real:
                continue
            begin, end = real[0], real[-1] + 1
            room = self._window - (len(pieces) - len(real))
            counted = begin
            while counted < end:
                start = max(begin, min(counted - room // 4, end - room))
                stop = min(start + room, end)
                upto = stop if stop == end else stop - room // 4
                row_pieces = pieces[:begin] + pieces[start:stop] + pieces[end:]
                row_words = [-1] * (begin + counted - start) + words[counted:upto]
                yield _Window(row_pieces, row_words + [-1] * (len(row_pieces) - len(row_words)))
                counted = upto


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated, it would be slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return len(_cpu.products()["bfloat16"]) > 1  # the last is float32's


def _padded(rows: list[list[int]], filler: int) -> torch.Tensor:
    width = max(map(len, rows))
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows])
