"""Seeded awkward texts, tiny vocabularies written as GGUF, and prompts from `transformers`."""

import itertools
import random

import gguf
import tokenizers
from transformers.utils.chat_template_utils import render_jinja_template

FRAGMENTS = [
    *["hello", " world", " the", "Hello", "CamelCase", "ABC", "aaaa", "'s", "'S", "'ll", "'RE", "'", " don't"],
    *[" ", "  ", "   ", "       ", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\u2028"],
    *["1", "23", "4567", "3.14", "½", "٣", ".", ",", "!?", "(", "//", "$", "`", "_", "====", "。"],
    *["é", "e\u0301", "\u0301", "Straße", "你好", "カタカナ", "한국어", "Привет", "مرحبا", "हिन्दी", "🙂", "👨\u200d👧"],
]


def awkward_texts(count, extra=(), seed=0):
    """The empty text, then `count` random rows of fragments."""
    generator = random.Random(seed)
    fragments = [*FRAGMENTS, *extra]
    return ["", *("".join(generator.choices(fragments, k=generator.randint(1, 12))) for _ in range(count))]


def pair_vocabulary(texts):
    """Tokens and merges that join any two bytes that meet in `texts`, so that the ids show where words were split."""
    to_bytes = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = [word for text in texts for word, _ in to_bytes.pre_tokenize_str(text)]
    merges = sorted({pair for word in spelled for pair in itertools.pairwise(word)})
    random.Random(0).shuffle(merges)
    return sorted(to_bytes.alphabet()) + [left + right for left, right in merges], merges


def write_vocabulary(path, model, tokens, **keys):
    """Writes a GGUF file without weights. Each keyword is an `add_...` method of `gguf.GGUFWriter`."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    for name, value in keys.items():
        getattr(writer, f"add_{name}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def write_byte_level(path, tokens, merges, pre, **keys):
    merges = [" ".join(merge) for merge in merges]
    return write_vocabulary(path, "gpt2", tokens, token_merges=merges, tokenizer_pre=pre, **keys)


def reference_prompt(source, messages, add_generation_prompt=True, template_args=None, tools=None):
    """What `transformers` renders for a tokenizer that has Llama 2's special tokens."""
    variables = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", **(template_args or {})}
    prompts, _ = render_jinja_template(
        [messages], tools=tools, chat_template=source, add_generation_prompt=add_generation_prompt, **variables
    )
    return prompts[0]
