"""Prompts with features and named positions, which a causal hypothesis can speak of.

A built-in task's features are the variables that fill its template. So a donor that agrees on some of
them is drawn by keeping those and drawing the rest anew. The templates and word lists are model-written.
"""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from string import Formatter
from typing import Literal, get_args

from shamrun.engine.tasks.builtin import word_list
from shamrun.engine.tasks.pairs import Prompt

PairTask = Literal["ioi", "sva", "binding", "mirage", "antonyms"]
PAIR_TASKS: tuple[PairTask, ...] = get_args(PairTask)
Features = Mapping[str, str]


@dataclass(frozen=True)
class AnnotatedPrompt:
    prompt: Prompt
    answer: str
    distractor: str
    template: str
    features: Features
    marks: Mapping[str, str | int] = field(default_factory=dict)
    """For each named position: the prompt's text up to its end, or a token's index."""
    marked: Prompt | None = None
    """The prompt that those texts are from, if it is this one's twin in a pair."""


@dataclass(frozen=True)
class Family:
    draw: Callable[[random.Random], dict[str, str]]
    """Values for every feature, and for ``template``."""
    example: Callable[[Features], AnnotatedPrompt | None]
    """``None`` where the values clash, as when two people have one name."""

    def sample(self, rng: random.Random, fixed: Features | None = None) -> AnnotatedPrompt:
        while (example := self.example(self.draw(rng) | dict(fixed or {}))) is None:
            pass
        return example


_IOI = (
    "When {first} and {second} went to the {place}, {s2} gave a {thing} to",
    "After {first} and {second} got to the {place}, {s2} handed the {thing} to",
    "Then {first} and {second} stopped at the {place}, and {s2} offered a {thing} to",
    "Later, {first} and {second} met near the {place}, and {s2} showed the {thing} to",
)
_PLACES = ("store", "park", "school", "station", "garden", "office", "beach", "market", "church", "river")
_NOUNS = ("doctor", "teacher", "pilot", "author", "guard", "student", "farmer", "officer", "worker", "player")
_OPENINGS = ("The", "Today the", "We know that the", "It seems that the")
_NEAR = ("near", "behind", "beside", "outside", "from")
_VERBS = ("is are", "was were", "has have")
_BINDING = "Today {name1} has the {object1}. {name2} has the {object2}. {name3} has the {object3}."
_MIRAGE = (
    "{name1} has the {object1}. {name2} has the {object2}. The {thing1} is {colour1}. The {thing2} is "
    "{colour2}."
)


def _filled(
    template: str, words: Mapping[str, str], features: Features, answers: tuple[str, str], **aliases: str
) -> AnnotatedPrompt:
    text, marks = "", dict[str, str | int]()
    for before, name, _, _ in Formatter().parse(template):
        text += before + (words[name] if name else "")
        marks |= {name: text} if name else {}
    marks |= {alias: marks[name] for alias, name in aliases.items()}
    named = {name: value for name, value in features.items() if name != "template"}
    return AnnotatedPrompt(text, f" {answers[0]}", f" {answers[1]}", features["template"], named, marks)


def _pick(rng: random.Random, words: str, count: int = 1) -> str:
    return " ".join(rng.sample(word_list(words), count))


def _draw_ioi(rng: random.Random) -> dict[str, str]:
    values = {"template": rng.choice(_IOI), "io": _pick(rng, "names"), "subject": _pick(rng, "names")}
    values |= {"order": rng.choice(("io first", "subject first"))}
    return values | {"place": rng.choice(_PLACES), "thing": _pick(rng, "objects")}


def _ioi(f: Features) -> AnnotatedPrompt | None:
    io, s1 = ("first", "second")[:: 1 if f["order"] == "io first" else -1]
    words = {**f, io: f["io"], s1: f["subject"], "s2": f["subject"]}
    example = _filled(f["template"], words, f, (f["io"], f["subject"]), io=io, s1=s1)
    return example if f["io"] != f["subject"] else None


def _draw_sva(rng: random.Random) -> dict[str, str]:
    values = {"template": rng.choice(_OPENINGS) + " {subject} {preposition} the {place}"}
    values |= {"noun": rng.choice(_NOUNS), "number": rng.choice(("singular", "plural"))}
    return values | {
        "preposition": rng.choice(_NEAR),
        "place": rng.choice(_PLACES),
        "verb": rng.choice(_VERBS),
    }


def _sva(f: Features) -> AnnotatedPrompt:
    singular, plural = f["verb"].split()
    is_plural = f["number"] == "plural"
    answers = (plural, singular) if is_plural else (singular, plural)
    return _filled(f["template"], {**f, "subject": f["noun"] + "s" * is_plural}, f, answers)


def _draw_binding(rng: random.Random) -> dict[str, str]:
    values = {"template": _BINDING + " The {query} belongs to", "slot": rng.choice("123")}
    values |= {"answer": _pick(rng, "names"), "object": _pick(rng, "objects")}
    return values | {"other_names": _pick(rng, "names", 2), "other_objects": _pick(rng, "objects", 2)}


def _binding(f: Features) -> AnnotatedPrompt | None:
    names, things = (
        _placed(f[one], f[rest], f["slot"])
        for one, rest in (("answer", "other_names"), ("object", "other_objects"))
    )
    words = _numbered("name", names) | _numbered("object", things) | {"query": f["object"]}
    aliases = {"answer": f"name{f['slot']}", "object": f"object{f['slot']}"}
    example = _filled(f["template"], words, f, (f["answer"], f["other_names"].split()[0]), **aliases)
    return example if len({*names, *things}) == 6 else None


def _draw_mirage(rng: random.Random) -> dict[str, str]:
    values = {"template": _MIRAGE + " {query}'s item is colored"}
    values |= {"slot": rng.choice("12"), "colour_slot": rng.choice("12")}
    for kind in ("name", "object", "colour"):
        values |= {kind: _pick(rng, f"{kind}s"), f"other_{kind}": _pick(rng, f"{kind}s")}
    return values


def _mirage(f: Features) -> AnnotatedPrompt | None:
    words = {"query": f["name"]}
    for name, kind, slot in (
        ("name", "name", "slot"),
        ("object", "object", "slot"),
        ("thing", "object", "colour_slot"),
        ("colour", "colour", "colour_slot"),
    ):
        words |= _numbered(name, _placed(f[kind], f[f"other_{kind}"], f[slot]))
    example = _filled(
        f["template"], words, f, (f["colour"], f["other_colour"]), answer=f"colour{f['colour_slot']}"
    )
    return example if len(set(words.values())) == 6 else None


def _draw_antonyms(rng: random.Random) -> dict[str, str]:
    return {"template": "The opposite of {word} is", "word": rng.choice(word_list("antonyms")).split()[0]}


def _antonyms(f: Features) -> AnnotatedPrompt:
    opposite = next(line.split()[1] for line in word_list("antonyms") if line.split()[0] == f["word"])
    return _filled(f["template"], f, f, (opposite, f["word"]))


def _placed(one: str, others: str, slot: str) -> list[str]:
    rest = others.split()
    return [*rest[: int(slot) - 1], one, *rest[int(slot) - 1 :]]


def _numbered(name: str, values: list[str]) -> dict[str, str]:
    return {f"{name}{number}": value for number, value in enumerate(values, 1)}


FAMILIES: dict[str, Family] = {
    "ioi": Family(_draw_ioi, _ioi),
    "sva": Family(_draw_sva, _sva),
    "binding": Family(_draw_binding, _binding),
    "mirage": Family(_draw_mirage, _mirage),
    "antonyms": Family(_draw_antonyms, _antonyms),
}
