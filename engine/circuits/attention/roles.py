"""Gives each token of an item a role, so that attention can be averaged over items whose words differ."""

from collections import Counter
from collections.abc import Sequence

from shamrun.engine.circuits.answer_format import MAX_LEAD_IN_LENGTH
from shamrun.engine.circuits.runtime.encoding import PromptTokenizer, Tokens, decode_tokens
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.tasks import ANSWER, AnnotatedItem, answer_texts, find_occurrences, question_text

_NEARBY_TOKENS = 12
"""The tokens this near the end that have no other role are named by their distance from it."""
_ANSWER_SPANS = (ANSWER, f"first_{ANSWER}")
_TEMPLATE_SHARE = 0.8
"""A token that this share of the items have is part of their template."""


def tokens_and_roles(
    hooked_model: HookedModel, texts: Sequence[tuple[AnnotatedItem, str]]
) -> list[tuple[Tokens, list[str]]]:
    """For each item and the text before its answer: the tokens, and the role of each."""
    tokenizers = [PromptTokenizer(hooked_model, each.item.prompt, chat=False) for each, _ in texts]
    prompts = [tokenizer.encode_as_in_eval() for tokenizer in tokenizers]
    sequences = [
        prompt + tokenizer.encode_after_prompt(lead_in.rstrip(" "))
        for tokenizer, prompt, (_, lead_in) in zip(tokenizers, prompts, texts, strict=True)
    ]
    counts = Counter(token for prompt in prompts for token in set(prompt))
    template = {token for token, count in counts.items() if count >= _TEMPLATE_SHARE * len(prompts)}
    nearby = [_nearby_role(hooked_model, sequences, distance) for distance in range(_NEARBY_TOKENS)]
    result = []
    for (annotated, lead_in), tokenizer, prompt, tokens in zip(
        texts, tokenizers, prompts, sequences, strict=True
    ):
        # Each later assignment is more specific, and replaces the earlier ones.
        roles = ["the rest of the prompt"] * len(prompt) + ["its own words"] * (len(tokens) - len(prompt))
        if len(lead_in) <= MAX_LEAD_IN_LENGTH:
            roles[-_NEARBY_TOKENS:] = reversed(nearby[: len(tokens)])
        for index in _earlier_mentions(prompt, template):
            roles[index] = "an earlier mention of a word near the end"
        text = question_text(annotated.item)
        for role, (start, end) in _named_spans(annotated):
            first, last = (tokenizer.last_token_of(text[:stop]) for stop in (start + 1, end))
            for index in range(first, min(last + 1, len(prompt))):
                roles[index] = role
        roles[0] = "the first token"
        result.append((tokens, roles))
    return result


def _nearby_role(hooked_model: HookedModel, sequences: Sequence[Tokens], distance: int) -> str:
    """The name of the token at this distance from the end, with its text if most items have the same."""
    place = f"{distance} back" if distance else "itself"
    counts = Counter(tokens[-1 - distance] for tokens in sequences if len(tokens) > distance)
    for token, count in counts.most_common(1):
        if count >= _TEMPLATE_SHARE * len(sequences):
            return f"{decode_tokens(hooked_model, [token])[0]!r}, {place}"
    return f"the token {place}"


def _earlier_mentions(prompt: Tokens, template: set[int]) -> list[int]:
    """The positions of the tokens that come again among the last few, unless they are of the template."""
    last_position = {token: index for index, token in enumerate(prompt)}
    near_the_end = len(prompt) - _NEARBY_TOKENS
    return [
        index
        for index, token in enumerate(prompt)
        if token not in template and last_position[token] > max(index, near_the_end - 1)
    ]


def _named_spans(annotated: AnnotatedItem) -> list[tuple[str, tuple[int, int]]]:
    """Where the prompt has the data's columns, the other options and, last, the answer."""
    item = annotated.item
    spans = [
        (f"the column {name}", span) for name, span in annotated.spans.items() if name not in _ANSWER_SPANS
    ]
    for choice in item.choices:
        if choice not in answer_texts(item):
            spans += [("another option", span) for span in find_occurrences(choice, question_text(item))]
    return spans + [
        ("the answer in the prompt", span) for name, span in annotated.spans.items() if name in _ANSWER_SPANS
    ]
