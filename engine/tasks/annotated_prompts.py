"""Prompts with named features and named positions, which a causal hypothesis can refer to.

A built-in task's features are the variables that fill its template. Causal scrubbing needs a donor: another
prompt that agrees on some features. It is drawn by keeping those features and drawing the rest again.
The templates and word lists are model-written.
"""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from string import Formatter
from typing import Literal, get_args

from shamrun.engine.tasks.pairs import Prompt
from shamrun.engine.tasks.word_lists import word_list

PairTask = Literal["ioi", "sva", "binding", "mirage", "antonyms"]
"""A built-in task for circuit analysis. IOI is indirect object identification, SVA subject-verb agreement."""
PAIR_TASKS: tuple[PairTask, ...] = get_args(PairTask)
PromptFeatures = Mapping[str, str]
"""The value of each feature of a prompt, by the feature's name."""


@dataclass(frozen=True)
class AnnotatedPrompt:
    """A prompt with its right answer, a wrong answer, its features and its named positions."""

    prompt: Prompt
    answer: str
    distractor: str
    """The wrong answer that the right one is compared with."""
    template: str
    features: PromptFeatures
    named_positions: Mapping[str, str | int] = field(default_factory=dict)
    """For each named position: the prompt's text up to and including that position, or a token's index."""
    positions_source: Prompt | None = None
    """The other prompt of the pair, if the positions' texts were cut from that one and not from this one."""


@dataclass(frozen=True)
class PromptFamily:
    """All the prompts that one built-in task can make."""

    draw: Callable[[random.Random], dict[str, str]]
    """Draws a value for every feature, and for ``template``."""
    example: Callable[[PromptFeatures], AnnotatedPrompt | None]
    """Builds the prompt with these values, or ``None`` if they clash, as when two people share a name."""

    def sample(self, rng: random.Random, fixed: PromptFeatures | None = None) -> AnnotatedPrompt:
        """Draw a random prompt whose features include the ``fixed`` values."""
        while True:
            features = self.draw(rng) | dict(fixed or {})
            prompt = self.example(features)
            if prompt is not None:
                return prompt


_IOI_TEMPLATES = (
    "When {first} and {second} went to the {place}, {s2} gave a {thing} to",
    "After {first} and {second} got to the {place}, {s2} handed the {thing} to",
    "Then {first} and {second} stopped at the {place}, and {s2} offered a {thing} to",
    "Later, {first} and {second} met near the {place}, and {s2} showed the {thing} to",
)
_PLACES = ("store", "park", "school", "station", "garden", "office", "beach", "market", "church", "river")
_SVA_NOUNS = (
    "doctor",
    "teacher",
    "pilot",
    "author",
    "guard",
    "student",
    "farmer",
    "officer",
    "worker",
    "player",
)
_SVA_OPENINGS = ("The", "Today the", "We know that the", "It seems that the")
_SVA_PREPOSITIONS = ("near", "behind", "beside", "outside", "from")
_SVA_VERBS = ("is are", "was were", "has have")
_BINDING_STORY = "Today {name1} has the {object1}. {name2} has the {object2}. {name3} has the {object3}."
_MIRAGE_STORY = (
    "{name1} has the {object1}. {name2} has the {object2}. The {thing1} is {colour1}. The {thing2} is "
    "{colour2}."
)


def _fill_template(
    features: PromptFeatures,
    words: Mapping[str, str],
    *,
    answer: str,
    distractor: str,
    aliases: Mapping[str, str] | None = None,
) -> AnnotatedPrompt:
    """Fill ``features["template"]`` with ``words``, and make each placeholder a named position.

    ``aliases`` maps further position names to the placeholders that they stand for.
    """
    text = ""
    positions: dict[str, str | int] = {}
    for literal_text, placeholder, _, _ in Formatter().parse(features["template"]):
        text += literal_text
        if placeholder:
            text += words[placeholder]
            positions[placeholder] = text
    if aliases:
        positions |= {alias: positions[placeholder] for alias, placeholder in aliases.items()}
    return AnnotatedPrompt(
        prompt=text,
        answer=f" {answer}",
        distractor=f" {distractor}",
        template=features["template"],
        features={name: value for name, value in features.items() if name != "template"},
        named_positions=positions,
    )


def _draw_words(rng: random.Random, list_name: str, count: int = 1) -> str:
    """Draw distinct words from a word list, and join them with spaces."""
    return " ".join(rng.sample(word_list(list_name), count))


def _draw_ioi(rng: random.Random) -> dict[str, str]:
    return {
        "template": rng.choice(_IOI_TEMPLATES),
        "io": _draw_words(rng, "names"),  # the indirect object
        "subject": _draw_words(rng, "names"),
        "order": rng.choice(("io first", "subject first")),
        "place": rng.choice(_PLACES),
        "thing": _draw_words(rng, "objects"),
    }


def _build_ioi(features: PromptFeatures) -> AnnotatedPrompt | None:
    """As in the IOI paper, ``s1`` and ``s2`` are the first and second mentions of the subject."""
    indirect_object, subject = features["io"], features["subject"]
    if indirect_object == subject:
        return None
    if features["order"] == "io first":
        io_placeholder, s1_placeholder = "first", "second"
    else:
        io_placeholder, s1_placeholder = "second", "first"
    words = {**features, io_placeholder: indirect_object, s1_placeholder: subject, "s2": subject}
    aliases = {"io": io_placeholder, "s1": s1_placeholder}
    return _fill_template(features, words, answer=indirect_object, distractor=subject, aliases=aliases)


def _draw_sva(rng: random.Random) -> dict[str, str]:
    return {
        "template": rng.choice(_SVA_OPENINGS) + " {subject} {preposition} the {place}",
        "noun": rng.choice(_SVA_NOUNS),
        "number": rng.choice(("singular", "plural")),
        "preposition": rng.choice(_SVA_PREPOSITIONS),
        "place": rng.choice(_PLACES),
        "verb": rng.choice(_SVA_VERBS),
    }


def _build_sva(features: PromptFeatures) -> AnnotatedPrompt:
    singular_verb, plural_verb = features["verb"].split()
    if features["number"] == "plural":
        words = {**features, "subject": features["noun"] + "s"}
        return _fill_template(features, words, answer=plural_verb, distractor=singular_verb)
    words = {**features, "subject": features["noun"]}
    return _fill_template(features, words, answer=singular_verb, distractor=plural_verb)


def _draw_binding(rng: random.Random) -> dict[str, str]:
    return {
        "template": _BINDING_STORY + " The {query} belongs to",
        "slot": rng.choice("123"),  # the sentence that holds the answer
        "answer": _draw_words(rng, "names"),
        "object": _draw_words(rng, "objects"),
        "other_names": _draw_words(rng, "names", 2),
        "other_objects": _draw_words(rng, "objects", 2),
    }


def _build_binding(features: PromptFeatures) -> AnnotatedPrompt | None:
    slot = features["slot"]
    names = _insert_at_slot(features["answer"], features["other_names"], slot)
    objects = _insert_at_slot(features["object"], features["other_objects"], slot)
    words = _number_words("name", names) | _number_words("object", objects) | {"query": features["object"]}
    prompt = _fill_template(
        features,
        words,
        answer=features["answer"],
        distractor=features["other_names"].split()[0],
        aliases={"answer": f"name{slot}", "object": f"object{slot}"},
    )
    are_distinct = len({*names, *objects}) == 6
    return prompt if are_distinct else None


def _draw_mirage(rng: random.Random) -> dict[str, str]:
    features = {
        "template": _MIRAGE_STORY + " {query}'s item is colored",
        "slot": rng.choice("12"),
        "colour_slot": rng.choice("12"),
    }
    for kind in ("name", "object", "colour"):
        features[kind] = _draw_words(rng, f"{kind}s")
        features[f"other_{kind}"] = _draw_words(rng, f"{kind}s")
    return features


def _build_mirage(features: PromptFeatures) -> AnnotatedPrompt | None:
    words = {"query": features["name"]}
    for placeholder, kind, slot_feature in (
        ("name", "name", "slot"),
        ("object", "object", "slot"),
        ("thing", "object", "colour_slot"),
        ("colour", "colour", "colour_slot"),
    ):
        in_order = _insert_at_slot(features[kind], features[f"other_{kind}"], features[slot_feature])
        words |= _number_words(placeholder, in_order)
    prompt = _fill_template(
        features,
        words,
        answer=features["colour"],
        distractor=features["other_colour"],
        aliases={"answer": f"colour{features['colour_slot']}"},
    )
    are_distinct = len(set(words.values())) == 6
    return prompt if are_distinct else None


def _draw_antonyms(rng: random.Random) -> dict[str, str]:
    return {"template": "The opposite of {word} is", "word": rng.choice(word_list("antonyms")).split()[0]}


def _build_antonyms(features: PromptFeatures) -> AnnotatedPrompt:
    word = features["word"]
    opposite = next(line.split()[1] for line in word_list("antonyms") if line.split()[0] == word)
    return _fill_template(features, words=features, answer=opposite, distractor=word)


def _insert_at_slot(word: str, other_words: str, slot: str) -> list[str]:
    """Insert a word among other words that are separated by spaces. Slots count from "1"."""
    words = other_words.split()
    words.insert(int(slot) - 1, word)
    return words


def _number_words(prefix: str, words: list[str]) -> dict[str, str]:
    """Assign words to numbered placeholders, such as ``name1`` and ``name2``."""
    return {f"{prefix}{number}": word for number, word in enumerate(words, 1)}


PROMPT_FAMILIES: dict[str, PromptFamily] = {
    "ioi": PromptFamily(_draw_ioi, _build_ioi),
    "sva": PromptFamily(_draw_sva, _build_sva),
    "binding": PromptFamily(_draw_binding, _build_binding),
    "mirage": PromptFamily(_draw_mirage, _build_mirage),
    "antonyms": PromptFamily(_draw_antonyms, _build_antonyms),
}
