from pathlib import Path

import pytest

from pyopinion.spans import demo
from pyopinion.spans.formats.conll import format_conll
from pyopinion.spans.tokenized import Style, token_spans
from pyopinion.text.vocabulary import Vocabulary
from pyopinion.training.run import Run


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[3] / "shared" / "data"
    if not (folder / "mpqa").is_dir():
        pytest.skip("the research corpora are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def sample():
    return demo.sample()


@pytest.fixture(scope="session")
def tagger():
    return demo.train_demo(Run(quiet=True, device="cpu"))


@pytest.fixture(scope="session")
def mpqa_folder(tmp_path_factory, sample):
    """The sample in MPQA's layout: ten documents in folds, two for dev, and one unlisted."""
    folder = tmp_path_factory.mktemp("mpqa")
    for label in ("DSE", "ESE"):
        blocks = []
        for example in sample:
            tokens = Style().split([example.text], Vocabulary())
            words = [f"{example.text[a:b]}\tNN" for a, b in zip(*tokens[1:3], strict=True)]
            spans = [span for span in token_spans(example.spans, tokens) if span.label == label]
            blocks.append(format_conll(words, [spans], [len(words)]).replace(f"-{label}", ""))
        (folder / f"{label.lower()}.txt").write_text("".join(blocks))
    (folder / "sentenceid.txt").write_text(
        "".join(f"0 {k} d{k % 13}\n" for k in range(len(sample)))
    )
    lists = {"doclist.mpqaOriginalSubset": range(12)}
    for fold in range(10):
        lists[f"filelist_test{fold}"] = [fold]
        lists[f"filelist_train{fold}"] = [k for k in range(10) if k != fold]
    (folder / "datasplit").mkdir()
    for name, documents in lists.items():
        (folder / "datasplit" / name).write_text("".join(f"d{k}\n" for k in documents))
    return folder
