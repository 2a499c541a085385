"""How stop texts and thinking tags are handled when completions are decoded."""

from dataclasses import replace

from shamrun.engine.model.backends.transformers_generation import SamplingSettings, generate_completions
from shamrun.engine.model.tokenization import PromptEncoder
from shamrun.engine.tasks.graders import grade_item
from shamrun.engine.tasks.items import Item, Message
from support.models import CHAT, random_model, tokenizer

ITEM = Item(id="1", prompt=(Message(role="user", content="Today"),), answers=("Tom",), grader="last_word")


def token_ids(encoder, text):
    return encoder.tokenizer(text, add_special_tokens=False)["input_ids"]


def test_sampling_ends_at_a_stop_text_and_the_answer_leaves_it_out():
    model, greedy = (
        random_model("llama", stop_tokens=[2]),
        SamplingSettings(12, temperature=0, top_p=1, top_k=0),
    )
    (complete,) = generate_completions(model, [[1, 70, 71]], greedy, [[0]])
    decode = model.encoder.tokenizer.decode
    stopping = replace(model, encoder=replace(model.encoder, stop_texts=(decode(complete[4:6]),)))
    (short,) = generate_completions(stopping, [[1, 70, 71]], greedy, [[0]])
    assert len(complete) == 12 and short == complete[:6]
    answer = stopping.encoder.decode_answer(ITEM, short)
    assert (answer.text.strip(), answer.finished) == (decode(complete[:4]), True)


def test_thinking_tags_that_are_special_tokens_still_hide_the_thinking():
    words = tokenizer()
    words.add_tokens(["<think>", "</think>"], special_tokens=True)
    encoder = PromptEncoder(words, frozenset([2]))
    answer = encoder.decode_answer(ITEM, [*token_ids(encoder, "<think> Tom </think>"), 2])
    assert grade_item(ITEM, answer.text, answer.finished).status == "unparsed"


def test_thinking_that_the_chat_template_opens_is_noticed():
    words = tokenizer()
    assert not PromptEncoder(words, frozenset([2])).decode_answer(ITEM, [70, 2]).starts_thinking
    words.chat_template = CHAT + "<think>\n"
    assert PromptEncoder(words, frozenset([2])).decode_answer(ITEM, [70, 2]).starts_thinking
