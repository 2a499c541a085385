"""Models with the shapes of Qwen2.5, and random weights. Nothing is downloaded."""

import json
import struct
from functools import cache

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, Qwen2Tokenizer

from support.models import ANTONYMS, BINDING

SHAPES = {
    "0.5B": {"parameters": 494_032_768, "width": 896, "inner": 4864, "layers": 24, "heads": 14},
    "1.5B": {"parameters": 1_543_714_304, "width": 1536, "inner": 8960, "layers": 28, "heads": 12},
    "3B": {"parameters": 3_085_938_688, "width": 2048, "inner": 11008, "layers": 36, "heads": 16},
}
TINY = {"width": 128, "inner": 256, "layers": 2, "heads": 4}
CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
INSTRUCTIONS = (
    "system\nuser\nassistant\nWork step by step, and put the final number in \\boxed{}."
    "\nAnswer with the letter alone."
)
"""The tokenizer learns these words, so that the bundled protocols' prompts have their real lengths."""


@cache
def tokenizer():
    """A small Qwen2 tokenizer. transformers loads that class for a Qwen2 model, whatever was saved."""
    texts = [f"{item.prompt} {item.answers[0]}" for item in BINDING + ANTONYMS]
    texts += [INSTRUCTIONS] * 100
    words = Qwen2Tokenizer().train_new_from_iterator(
        texts, 1500, new_special_tokens=["<|im_start|>", "<|im_end|>"], show_progress=False
    )
    words.chat_template, words.eos_token = CHAT, "<|im_end|>"
    return words


def config_of(name, **changes):
    """The config of a model in ``SHAPES``. Any other name gives a tiny model."""
    shape = SHAPES.get(name, TINY)
    settings = {
        "hidden_size": shape["width"],
        "intermediate_size": shape["inner"],
        "num_hidden_layers": shape["layers"],
        "num_attention_heads": shape["heads"],
        "num_key_value_heads": 2,
        "vocab_size": 151_936 if name in SHAPES else len(tokenizer()),
        "max_position_embeddings": 4096,
        "tie_word_embeddings": name in SHAPES,
    }
    return AutoConfig.for_model("qwen2", eos_token_id=tokenizer().eos_token_id, **settings | changes)


def save_model(name, folder, device="cpu", dtype=torch.float32, generation=None, **changes):
    torch.manual_seed(0)
    with torch.device(device):
        network = AutoModelForCausalLM.from_config(config_of(name, **changes), dtype=dtype)
    network.generation_config.update(**generation or {})
    network.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def save_large_model(name, folder, is_empty):
    """A model in bfloat16. An empty one, for a dry run, is a sparse file of zeros that takes no disk."""
    if not is_empty:
        return save_model(name, folder, dtype=torch.bfloat16)
    config = config_of(name, dtype="bfloat16", architectures=["Qwen2ForCausalLM"])
    config.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(config)
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for key, weight in network.named_parameters():
        start, end = end, end + 2 * weight.numel()
        header[key] = {"dtype": "BF16", "shape": [*weight.shape], "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    return folder


def save_multimodal_model(family, folder):
    """A tiny Gemma 3 or Qwen3.5, with its vision tower."""
    text = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 64}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096}
    text |= {"vocab_size": len(tokenizer()), "eos_token_id": tokenizer().eos_token_id}
    vision = {"hidden_size": 32, "intermediate_size": 64}
    if family == "gemma3":
        text |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
        vision |= {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    else:
        text |= {"layer_types": ["linear_attention", "full_attention"], "head_dim": 256}
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
        vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 128}
    config = AutoConfig.for_model(family, text_config=text, vision_config=vision)
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
