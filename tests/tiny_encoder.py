import string

import pytest
import torch

POSITIONS = 24


def save_encoder(folder, seed=0, context=True):
    """A random BERT whose subwords are single letters."""
    transformers = pytest.importorskip("transformers")
    letters = string.ascii_lowercase
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    transformers.BertTokenizer({piece: k for k, piece in enumerate(pieces)}).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(pieces),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=POSITIONS,
    )
    torch.manual_seed(seed)
    model = transformers.BertModel(config).eval()
    if not context:
        torch.nn.init.zeros_(model.encoder.layer[0].attention.output.dense.weight)
        torch.nn.init.zeros_(model.embeddings.position_embeddings.weight)
    model.save_pretrained(folder)
    return model
