"""Sentences from templates, in which the nearest target is often the wrong one."""

import random
import re

THINGS = ["soup", "bread", "view", "bed", "wine", "staff", "pool", "lift"]
WORDS = {"Positive": ["good", "lovely", "superb"], "Negative": ["bad", "awful", "dire"]}
# Each opinion is the slots of its expression, target and holder.
TEMPLATES = {
    "the {t0} was {e0} , but the {t1} was {e1}": [("e0", "t0", ""), ("e1", "t1", "")],
    "the {t0} and the {t1} were {e0}": [("e0", "t0", ""), ("e0", "t1", "")],
    "{h0} found the {t0} {e0} and {e1}": [("e0", "t0", "h0"), ("e1", "t0", "h0")],
    "{e0} {t0} , simply {e1}": [("e0", "t0", ""), ("e1", "", "")],
    "{x0} a {e0} {t0}": [("x0 e0", "t0", "")],
}


def records(count, seed=0):
    """In SemEval-2022's form."""
    chance = random.Random(seed)
    return [_record(number, chance) for number in range(count)]


def _record(number, chance):
    template, opinions = list(TEMPLATES.items())[number % len(TEMPLATES)]
    polarities = {slot: chance.choice(list(WORDS)) for slot in ("e0", "e1")}
    if "{x0}" in template:
        polarities["e0"] = "Positive"
    slots = {slot: chance.choice(WORDS[polarity]) for slot, polarity in polarities.items()}
    slots |= dict(zip(("t0", "t1"), chance.sample(THINGS, 2), strict=True))
    slots |= {"h0": chance.choice(["we", "she"]), "x0": "such"}
    starts = {
        m[1]: len(template[: m.start()].format(**slots)) for m in re.finditer("{(..)}", template)
    }

    def part(names):
        offsets = [f"{starts[n]}:{starts[n] + len(slots[n])}" for n in names.split()]
        return [[slots[name] for name in names.split()], offsets]

    return {
        "sent_id": f"s{number}",
        "text": template.format(**slots),
        "opinions": [
            {
                "Source": part(holder),
                "Target": part(target),
                "Polar_expression": part(expression),
                "Polarity": polarities[expression[-2:]],
            }
            for expression, target, holder in opinions
        ],
    }
