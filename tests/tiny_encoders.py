"""Tiny random encoders and encoder-decoders of `transformers`, one for each family and each of its variations."""

import tokenizers
import torch
import transformers
from tiny_models import randomize

VOCABULARY = 96
PAD, END, START = 1, 2, 3
WORDS = ["<unk>", "<pad>", "</s>", "<s>"] + [f"w{id}" for id in range(4, VOCABULARY)]

_BERT = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 200,
}
_MODERN = {
    **_BERT,
    "num_hidden_layers": 4,
    "local_attention": 10,
    **dict.fromkeys(["bos_token_id", "cls_token_id"], START),
    **dict.fromkeys(["eos_token_id", "sep_token_id"], END),
}
_DECODER = {**_BERT, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
_T5 = {"d_model": 48, "d_kv": 8, "d_ff": 80, "num_layers": 3, "num_decoder_layers": 2, "num_heads": 4}
_BART = {
    "d_model": 48,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 3,
    "encoder_ffn_dim": 80,
    "decoder_ffn_dim": 64,
    "max_position_embeddings": 200,
    "bos_token_id": START,
}

# By name: the `model_type`, and its config.
ENCODERS = {
    "bert": ("bert", _BERT),
    "distilbert": ("distilbert", {"dim": 48, "hidden_dim": 80, "n_layers": 2, "n_heads": 3}),
    "roberta": ("roberta", {**_BERT, "type_vocab_size": 1, "layer_norm_eps": 1e-5}),
    "xlm-roberta": ("xlm-roberta", {**_BERT, "hidden_act": "gelu_new"}),
    "mpnet": ("mpnet", _BERT),
    "modernbert": ("modernbert", _MODERN),
    "modernbert with biases": (
        "modernbert",
        {
            **_MODERN,
            **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
            "classifier_pooling": "mean",
            "global_attn_every_n_layers": 2,
        },
    ),
    "qwen3": ("qwen3", _DECODER),
    "mistral": ("mistral", {**_DECODER, "sliding_window": 9}),
}
TRANSLATORS = {
    "t5": ("t5", _T5),
    "flan-t5": ("t5", {**_T5, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "t5 with another activation": ("t5", {**_T5, "feed_forward_proj": "gated-gelu", "dense_act_fn": "silu"}),
    "bart": ("bart", _BART),
    "untied bart": ("bart", {**_BART, "tie_word_embeddings": False}),
    "marian": ("marian", {**_BART, "activation_function": "swish", "scale_embedding": True}),
    "marian with two vocabularies": (
        "marian",
        {**_BART, "share_encoder_decoder_embeddings": False, "decoder_vocab_size": VOCABULARY},
    ),
    "m2m100": ("m2m_100", _BART),
}


def make(family, auto_class, **changes):
    kind, config = (ENCODERS | TRANSLATORS)[family]
    ids = {"vocab_size": VOCABULARY, "pad_token_id": PAD}
    if family in TRANSLATORS:
        ids |= {"eos_token_id": END, "decoder_start_token_id": END}
    config = transformers.AutoConfig.for_model(kind, **{**ids, **config, **changes})
    model = auto_class.from_config(config, dtype=torch.float32)
    fixed = {name: weight.clone() for name, weight in model.named_parameters() if not weight.requires_grad}
    if family == "flan-t5" and hasattr(model, "lm_head"):
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    randomize(model)
    for name, weight in model.named_parameters():
        if name in fixed:
            weight.copy_(fixed[name])
        elif name.endswith("LayerNorm.weight"):
            weight += 1
        elif kind == "t5" and name.endswith(".q.weight"):
            weight *= config.d_kv**-0.5  # T5 leaves the scaling of its scores to its weights.
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    return model


def word_tokenizer():
    """Has a token for each of `WORDS`, and puts a text between the start and the end token."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("</s>", END), ("<s>", START))
    special = {"unk_token": "<unk>", "pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def words(count, seed=0):
    """Token ids, none of them special."""
    return torch.randint(4, VOCABULARY, [count], generator=torch.Generator().manual_seed(seed)).tolist()


def text_of(ids):
    return " ".join(WORDS[id] for id in ids)
