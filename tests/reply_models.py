"""Tiny models with a tokenizer and a chat template: one that babbles, and one that recites a given reply."""

import itertools

import tokenizers
import torch
import transformers
from tiny_models import make_model, save_folder

END = "<|stop|>"
TURNS = "{% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}(assistant)"


def save_tokenizer(folder, template, pieces=(), added=(), special=()):
    """A token for each byte and each of `pieces`, then the added and special ones. Returns the id of each text."""
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    spelled = {piece: split.pre_tokenize_str(piece)[0][0] for piece in pieces if piece not in [*added, *special]}
    vocabulary = dict.fromkeys([*sorted(split.alphabet()), *spelled.values()])
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: id for id, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = split, tokenizers.decoders.ByteLevel()
    tokenizer.add_tokens(list(added))
    tokenizer.add_special_tokens([*special, END])
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, eos_token=END)
    wrapped.save_pretrained(folder)
    return {text: tokenizer.token_to_id(spelled.get(text, text)) for text in [*pieces, *added, *special, END]}


def save_babbler(folder, template=TURNS, **tokens):
    """Random weights, and more logits than tokens: only a constraint gets sense out of it."""
    ids = save_tokenizer(folder, template, **tokens)
    save_folder(make_model(vocab_size=320, max_position_embeddings=2048), folder)
    return ids


def save_reciter(folder, template, script, **tokens):
    """Answers anything with the pieces of `script`, a token each. Only markers may come twice.

    Its layers add nothing, so each token alone decides the next. Of several successors the earliest is likeliest, and
    its generation config has a penalty that moves on to the one after.
    """
    ids = save_tokenizer(folder, template, script, **tokens)
    model = make_model(vocab_size=320, max_position_embeddings=2048, tie_word_embeddings=False)
    for weight in model.parameters():
        weight.zero_()
    model.model.norm.weight.fill_(1)
    # Feature 0 stands for every token that is not in the script.
    features = {None: 0} | {piece: feature for feature, piece in enumerate(dict.fromkeys(script), 1)}
    embeddings, one_hot = model.model.embed_tokens.weight, torch.eye(model.config.hidden_size)
    embeddings[:] = one_hot[0]
    for place, (piece, successor) in enumerate(itertools.pairwise([None, *script, END])):
        embeddings[ids[successor]] = one_hot[features.get(successor, 0)]
        model.lm_head.weight[ids[successor], features[piece]] = 100 - place
    model.generation_config.repetition_penalty = 2.0
    save_folder(model, folder)


def streamed(generator, prompt, **options):
    """The completion of a stream, after checking that the chunks add up to it and that it is the unstreamed one."""
    chunks = list(generator.stream(prompt, **options))
    completion, whole = chunks[-1].completion, generator.generate(prompt, **options)
    for reply in completion, whole:
        assert "".join(chunk.text for chunk in chunks) == reply.text
        assert "".join(chunk.reasoning for chunk in chunks) == (reply.reasoning or "")
        assert [call for chunk in chunks for call in chunk.tool_calls] == reply.tool_calls
        assert chunks[-1].finish_reason == reply.finish_reason
    return completion
