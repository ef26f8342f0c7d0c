import itertools

import numpy as np
import pytest
import torch

import pyopinion
from pyopinion.errors import InputError, TrainingError
from pyopinion.spans import Sentence, demo, inputs, read_corpus, score, train
from pyopinion.spans.job import TaggerJob
from pyopinion.spans.recipes import choose_recipe
from pyopinion.spans.words import WordVectors
from pyopinion.training.run import Run

QUICK = {"quiet": True, "device": "cpu", "hidden": 16, "layers": 1, "rate": 0.02}


def found(prediction):
    return [(span.text, span.label) for span in prediction.spans]


def write_vectors(path, vectors):
    path.write_text("".join(f"{w} {' '.join(map(str, v))}\n" for w, v in vectors.items()))
    return path


@pytest.fixture
def lexicon(tmp_path):
    """Sentences whose tags only the vectors can tell, and words that training never sees."""
    random = np.random.default_rng(0)
    words = {f"w{k}": np.append(k % 2 * 2 - 1, random.normal(0, 0.2, 3)) for k in range(400)}
    rows = random.integers(0, 400, (160, 5))
    examples = [([f"w{k}" for k in row], ["B-X" if k % 2 else "O" for k in row]) for row in rows]
    unseen = {"splendid": [1, 0, 0, 0], "table": [-1, 0, 0, 0], "-LRB-": [1, 0, 0, 0]}
    return examples, write_vectors(tmp_path / "vectors.txt", words | unseen)


def test_the_demo_tags_unseen_text(tagger):
    praise, _, neutral, _ = tagger.predict(demo.EXAMPLES)
    assert found(praise) == [("praised", "DSE"), ("a triumph", "ESE")]
    assert neutral.spans == ()


def test_examples_too_few_to_hold_out_still_generalise():
    examples = [
        ("We loved the view.", [(3, 8, "OPINION")]),
        ("The children loved it.", [(13, 18, "OPINION")]),
        ("The staff were rude.", [(15, 19, "OPINION")]),
        (["The", "lift", "is", "on", "the", "left", "."], ["O"] * 7),
    ] * 20
    tagger = train(examples, epochs=20, quiet=True, device="cpu")
    assert found(tagger.predict(["The staff loved the lift."])[0]) == [("loved", "OPINION")]


def test_offsets_index_the_input(tagger, sample):
    long = "😀 \ud800 <br />  " + "\n\n".join(example.text for example in sample)
    texts = ["", long, " \n", demo.EXAMPLES[3]]
    predictions = tagger.predict(texts)
    assert [prediction.text for prediction in predictions] == texts
    assert len(predictions[1].spans) > 150
    for text, prediction in zip(texts, predictions, strict=True):
        assert [s.start for s in prediction.spans] == sorted(s.start for s in prediction.spans)
        for span in prediction.spans:
            assert text[span.start : span.end] == span.text == span.text.strip()
            assert 0 < span.score <= 1
    assert tagger.predict([]) == []
    assert tagger.predict([""])[0].to_json() == {"text": "", "spans": []}


def test_results_do_not_depend_on_batching(tagger, sample, monkeypatch):
    texts = [example.text for example in sample]
    together = list(map(found, tagger.predict(texts)))
    assert [found(tagger.predict([text])[0]) for text in texts[:20]] == together[:20]
    assert found(tagger.predict([" ".join(texts[:20])])[0]) == [
        span for spans in together[:20] for span in spans
    ]
    monkeypatch.setattr(inputs, "_INFERENCE_TOKENS", 7)
    assert list(map(found, tagger.predict(texts))) == together


def test_an_endless_sentence_is_tagged_to_its_end(tagger):
    tokens = ["critics", "praised", "the", "film", "and"] * 500
    spans = tuple((k, k + 1, "DSE") for k in range(1, len(tokens), 5))
    assert tagger.evaluate([Sentence(tuple(tokens), spans)])["DSE"].binary.recall > 0.9


def test_evaluate_equals_scoring_the_predictions_in_either_format(tagger, sample, tmp_path):
    predictions = tagger.predict(example.text for example in sample)
    conll = tmp_path / "predicted.conll"
    conll.write_text("".join(tagger.renderer().conll(p) for p in predictions))
    assert tagger.evaluate(sample) == score(sample, predictions) == score(sample, conll)
    assert tagger.evaluate(sample)["all"].proportional.f1 > 0.9


def test_overlapping_labels_survive(tmp_path):
    text = "they bitterly opposed it"
    model = train([(text, [(5, 21, "DSE"), (5, 13, "ESE")])] * 20, **QUICK)
    (prediction,) = model.predict([text.upper()])
    assert found(prediction) == [("BITTERLY OPPOSED", "DSE"), ("BITTERLY", "ESE")]
    assert model.renderer().conll(prediction).splitlines()[1] == "BITTERLY\tB-DSE\tB-ESE"


def test_raw_text_is_split_as_the_corpus_is():
    example = (["It", "wasn't", "-LRB-", "well", "-", "made"], ["O", "B", "B", "O", "O", "B"])
    (prediction,) = train([example] * 20, **QUICK).predict(["It wasn’t (well-made"])
    assert [span.text for span in prediction.spans] == ["wasn’t", "(", "made"]


def test_another_script_needs_no_vectors():
    nouns, praise = ["фильм", "отель", "город", "ужин"], ["отличный", "ужасный", "чудесный"]
    examples = [
        (["это", word, noun], ["O", "B", "O"]) if marked else (["это", "наш", noun], ["O"] * 3)
        for word, noun, marked in itertools.product(praise, nouns, (True, False))
    ]
    (prediction,) = train(examples, **QUICK).predict(["Это наш город. Это ужасный отель."])
    assert found(prediction) == [("ужасный", "OPINION")]


def test_words_only_in_the_vectors_keep_them_in_the_saved_model(lexicon, tmp_path):
    examples, vectors = lexicon
    model = train(examples, vectors=vectors, epochs=8, out=tmp_path / "model", **QUICK)
    vectors.unlink()
    texts = ["table Splendid table ( table"]
    assert found(model.predict(texts)[0]) == [("Splendid", "X"), ("(", "X")]
    assert pyopinion.load(tmp_path / "model", "cpu").predict(texts) == model.predict(texts)


def test_vectors_are_scaled_and_the_plain_spelling_wins(tmp_path):
    vectors = {"``": [0.1, 0], '"': [0, 0.1], "b": [0.06, -0.08], "zero": [0, 0], "late": [1, 1]}
    table = WordVectors.read(write_vectors(tmp_path / "v", vectors), (), 4)
    ids = torch.from_numpy(table.vocabulary.lookup(["“", "B", "zero", "late"]))
    expected = torch.tensor([[0, 7], [4.2, -5.6], [0, 0], [0, 0]])
    torch.testing.assert_close(table.rows(ids), expected, atol=5.6 / 254, rtol=0)


@pytest.mark.parametrize("cell", ["relu", "tanh", "gated", "lstm", "gru"])
def test_every_cell_learns(lexicon, cell):
    examples, vectors = lexicon
    options = QUICK | {"cell": cell, "layers": 2, "bidirectional": cell != "gru", "epochs": 5}
    assert train(examples, vectors=vectors, **options).evaluate(examples)["X"].exact.f1 > 0.95


def test_each_member_of_the_ensemble_learns_the_task_alone(lexicon):
    examples, vectors = lexicon
    model = train(examples, vectors=vectors, epochs=5, **QUICK)
    first, second, third = model.network.parts
    assert not torch.equal(first.head.weight, second.head.weight)
    for member in (first, second, third):
        model.network.parts = [member] * 3
        assert model.evaluate(examples)["X"].exact.f1 > 0.95


@pytest.mark.parametrize("members", [1, 2])
def test_the_paper_recipe_has_a_network_a_label_and_one_bias(lexicon, members):
    examples, vectors = lexicon
    examples = [(words, [tag.replace("O", "B-Y") for tag in tags]) for words, tags in examples]
    model = train(
        examples, vectors=vectors, recipe="paper", members=members, **QUICK | {"rate": None}
    )
    assert model.evaluate(examples)["all"].exact.f1 > 0.95
    assert len(model.network.parts) == 2 * members
    assert model.sources.spellings is model.thresholds is None
    assert not any(p.any() for name, p in model.network.named_parameters() if "bias_hh" in name)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.filterwarnings("ignore:.*nothing but O")
def test_a_resumed_run_gives_the_same_file(sample, tmp_path, monkeypatch, recipe):
    options = QUICK | {"epochs": 3, "recipe": recipe, "rate": None}
    train(sample, out=tmp_path / "whole", **options)
    evaluate, calls = TaggerJob.evaluate, itertools.count(1)

    def interrupted(job):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return evaluate(job)

    monkeypatch.setattr(TaggerJob, "evaluate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(sample, out=tmp_path / "broken", **options)
    assert pyopinion.load(tmp_path / "broken").labels == ("DSE", "ESE")
    with pytest.raises(InputError, match="different"):
        train(sample, out=tmp_path / "broken", resume=True, dropout=0.4, **options)
    train(sample, out=tmp_path / "broken", resume=True, **options)
    assert (tmp_path / "broken").read_bytes() == (tmp_path / "whole").read_bytes()


def test_nothing_but_o_is_reported_with_its_cause(sample):
    with pytest.warns(
        UserWarning, match="DSE, ESE .* nothing but O.*only 6 updates.*default recipe"
    ):
        train(sample, recipe="paper", epochs=3, quiet=True)


def test_the_paper_recipe_keeps_its_signal_past_three_layers(lexicon):
    def first_layers_gradient(layers):
        recipe = choose_recipe("paper", {"layers": layers, "hidden": 25})
        examples = read_corpus(lexicon[0])
        job = TaggerJob(examples, examples, None, None, recipe, Run(), torch.device("cpu"))
        job.network(job.train.batch(np.arange(len(examples))))[0][0, 0, 0].sum().backward()
        return job.network.parts[0].stack[0].weight_ih_l0.grad.norm()

    assert first_layers_gradient(6) > 0.2 * first_layers_gradient(3)


def test_divergence_is_reported(lexicon):
    examples, vectors = lexicon
    with pytest.raises(TrainingError, match=r"diverged.*learning rate"):
        train(examples, vectors=vectors, recipe="paper", rate=1e6, quiet=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": "elman"}, "cell must be one of"),
        ({"layers": 0}, "layers must be from 1"),
        ({"dropout": 1.0}, "dropout must be"),
        ({"recipe": "best"}, "default or paper"),
        ({"fold": 1}, "only to an MPQA folder"),
        ({"dev": [("a", [(0, 1, "Z")])]}, "none in common"),
        ({"data": [("a", []), ("b", [])]}, "no spans"),
        ({"data": [("a", [(0, 1, "Z")])]}, "only one example"),
        ({"dev": [(" ", [])]}, "dev data has no words"),
    ],
)
def test_unusable_options_and_data_are_refused(sample, options, message):
    with pytest.raises(InputError, match=message):
        train(**{"data": sample, "quiet": True} | options)


def test_it_learns_from_real_data(real_data):
    examples = read_corpus(real_data / "hotel" / "train.txt")
    model = train(examples, **QUICK | {"epochs": 2, "hidden": 32})
    assert model.evaluate(real_data / "hotel" / "dev.txt")["all"].proportional.f1 > 0.65
