"""Prints the demo's tagged sentences as JSON lines, which `pyopinion train spans` reads."""

import json

from pyopinion.spans.demo import sample

for tagged in sample():
    spans = [{"start": span.start, "end": span.end, "label": span.label} for span in tagged.spans]
    print(json.dumps({"text": tagged.text, "spans": spans}))
