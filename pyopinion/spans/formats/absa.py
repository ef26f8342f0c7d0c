"""The XML of SemEval's aspect tasks of 2014 to 2016, whose spans are all targets."""

from xml.etree import ElementTree

from pyopinion.errors import FilePath, InputError
from pyopinion.spans.formats.fields import marks_of
from pyopinion.spans.formats.marks import Marked, reading
from pyopinion.spans.types import TARGET


def parse_absa(content: str, path: FilePath) -> list[Marked]:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"invalid XML: {error}", path) from None
    if root.find(".//sentence/text") is None:
        kind = "UIMA XMI" if root.tag.endswith("XMI") else "XML, but not SemEval-2014's"
        raise InputError(f"this is {kind}: export it as CoNLL or as JSON lines", path)
    texts: list[Marked] = []
    for review in list(root.iter("Review")) or [root]:
        for sentence in review.iter("sentence"):
            place = f"sentence {sentence.get('id', len(texts) + 1)}"
            terms = [
                {"start": term.get("from"), "end": term.get("to"), "text": words, "label": TARGET}
                for term in [*sentence.iter("aspectTerm"), *sentence.iter("Opinion")]
                if (words := term.get("term", term.get("target", "NULL"))) != "NULL"
            ]
            with reading(path, place):
                marks = [mark for term in terms for mark in marks_of(term)]
            texts.append(Marked(sentence.findtext("text", ""), marks, place, review.get("rid")))
    return texts
