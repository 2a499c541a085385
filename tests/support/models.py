"""Tiny models of real architectures. Nothing here is downloaded."""

import re

import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from shamrun.engine.model.loading import LanguageModel
from shamrun.engine.model.speedups import prefix_tree
from shamrun.engine.model.tokenization import PromptEncoder
from shamrun.engine.tasks.builtin import generate

SIZES = {
    "hidden_size": 48,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
ARCHITECTURES = {
    "llama": SIZES,
    "qwen2": SIZES,
    "qwen3": SIZES | {"head_dim": 12},
    "gpt2": {"n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 128},
    "gpt_neox": SIZES | {"num_key_value_heads": 4},
    "mistral": SIZES | {"sliding_window": 4},
    "gemma2": SIZES | {"head_dim": 12, "final_logit_softcapping": 2.0},
    "lfm2": SIZES | {"layer_types": ["conv", "full_attention"]},
}
CHAT = "{{ bos_token }} {% for message in messages %}{{ message.content }} {% endfor %}"
BINDING = generate("binding", "train", 3000, seed=99)
ANTONYMS = generate("antonyms", "test", None, seed=0)


def tokenizer():
    """Whole words. It tags the owner of the object that is asked for, which makes binding easy to learn."""
    names = sorted({item.answers[0] for item in BINDING})
    texts = [f"{item.prompt} {item.answers[0]}" for item in BINDING + ANTONYMS]
    words = sorted({word for text in texts for word in re.findall(r"\w+|\.", text)})
    vocabulary = ["<pad>", "<s>", "</s>", "<unk>", *words, *(f"{name}_" for name in names)]
    core = Tokenizer(models.WordLevel({word: k for k, word in enumerate(vocabulary)}, "<unk>"))
    core.normalizer = normalizers.Replace(Regex(r" has(?= the (\w+)\..*The \1 belongs)"), "_ has")
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    specials = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=CHAT, **specials)


def random_network(architecture, vocab_size, spread=0.1):
    torch.manual_seed(0)
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = ARCHITECTURES[architecture] | ids | {"vocab_size": vocab_size, "initializer_range": spread}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings)).eval()


def random_model(architecture, share=True, stops=range(2, 60)):
    """Many tokens stop it, so that its completions differ in length."""
    words = tokenizer()
    network = random_network(architecture, len(words), spread=0.3)
    return LanguageModel(
        network, PromptEncoder(words, frozenset(stops)), share and prefix_tree.enable(network)
    )


def save_tiny_model(folder):
    """A model with something to learn: the right name is its second guess, after the story's first name.

    It also knows every other antonym, which makes those a control that can move.
    """
    words = tokenizer()
    network = random_network("llama", len(words)).train()

    def lesson(items, shares):
        prompts = torch.tensor(words([item.prompt for item in items])["input_ids"])
        wanted = torch.zeros(len(items), len(words))
        for k, item in enumerate(items):
            for word, share in shares(k, item).items():
                wanted[k, words.convert_tokens_to_ids(word)] = share
        return prompts, wanted

    lessons = [
        lesson(
            BINDING,
            lambda k, item: {
                c: 0.08 + 0.28 * (c in item.answers) + 0.48 * (c == item.choices[0]) for c in item.choices
            },
        ),
        lesson(ANTONYMS, lambda k, item: {item.answers[0] if k % 2 else "is": 1.0}),
    ]
    optimizer = torch.optim.AdamW(network.parameters(), 1e-2)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, 200)
    for _ in range(200):
        for prompts, wanted in lessons:
            rows = torch.randint(len(prompts), (48,))
            logits = network(prompts[rows], logits_to_keep=1).logits[:, -1]
            torch.nn.functional.cross_entropy(logits, wanted[rows]).backward()
        optimizer.step()
        optimizer.zero_grad()
        decay.step()
    network.save_pretrained(folder)
    words.save_pretrained(folder)
