"""`Encoder` against `transformers` and `sentence-transformers`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import gguf
import hotshoe as hs
import numpy as np
import pytest
import torch
import transformers
from tiny_encoders import ENCODERS, PAD, make, text_of, word_tokenizer, words
from tiny_models import TOLERANCE, edit_json, edit_weights, make_model, relative_error, save_folder, save_gguf

# The longest passes the distance at which MPNet's and T5's biases stop changing.
SEQUENCES = [words(1), words(150, 1), [*words(5, 2), PAD, *words(4, 3)], [*words(33, 4), PAD]]
TEXTS = [text_of(words(count, count)) for count in [1, 7, 30, 3]]
SENTENCES = ["A man is playing a guitar.", "", "Übergrößenträger 你好 \N{GRINNING FACE}", "The cat sits outside. " * 20]


def hidden_states(model, ids):
    with torch.inference_mode():
        return model(torch.tensor([ids])).last_hidden_state[0].numpy()


@pytest.fixture(scope="module")
def sentence_transformers():
    import sentence_transformers

    return sentence_transformers


@pytest.fixture
def bert(tmp_path):
    word_tokenizer().save_pretrained(tmp_path)
    return save_folder(make("bert", transformers.AutoModel), tmp_path)


@pytest.mark.parametrize("family", ENCODERS)
def test_states_and_labels_match(family, tmp_path):
    model = make(family, transformers.AutoModelForSequenceClassification, id2label=dict(enumerate("abc")))
    with hs.Encoder(save_folder(model, tmp_path)) as encoder:
        states, found = encoder.forward(SEQUENCES), encoder.classify(SEQUENCES)
        assert encoder.labels == ["a", "b", "c"]
    for ids, own, classification in zip(SEQUENCES, states, found, strict=True):
        assert relative_error(own, hidden_states(model.base_model, ids)) < TOLERANCE
        logits = model(torch.tensor([ids])).logits[0]
        assert relative_error(classification.logits, logits) < TOLERANCE
        assert classification.label == "abc"[logits.argmax()]
        assert classification.score == pytest.approx(logits.softmax(-1).max().item(), abs=TOLERANCE)


@pytest.mark.parametrize(
    ("family", "auto_class"),
    [
        ("bert", transformers.AutoModelForPreTraining),
        ("bert", transformers.AutoModelForTokenClassification),
        ("distilbert", transformers.AutoModelForMaskedLM),
        ("roberta", transformers.AutoModelForMaskedLM),
        ("modernbert", transformers.AutoModelForMaskedLM),
        ("mpnet", transformers.AutoModel),
        ("qwen3", transformers.AutoModel),
        ("qwen3", transformers.AutoModelForCausalLM),
        ("t5", transformers.AutoModelForTextEncoding),
        ("flan-t5", transformers.AutoModelForSeq2SeqLM),
    ],
)
def test_the_heads_of_other_tasks_are_left_out(family, auto_class, tmp_path):
    model = make(family, auto_class)
    body = model.encoder if family.endswith("t5") else model.base_model
    with hs.Encoder(save_folder(model, tmp_path)) as encoder:
        assert relative_error(encoder.forward(SEQUENCES)[1], hidden_states(body, SEQUENCES[1])) < TOLERANCE
        with pytest.raises(ValueError, match="no head that classifies"):
            encoder.classify(SEQUENCES)


@pytest.mark.parametrize("family", ["mpnet", "modernbert", "mistral"])
def test_the_gpu_runs_all_of_it(family, tmp_path, gpu):
    model = make(family, transformers.AutoModelForSequenceClassification)
    with hs.Encoder(save_folder(model, tmp_path), backend="gpu", activations="float32") as encoder:
        for ids, own in zip(SEQUENCES, encoder.forward(SEQUENCES), strict=True):
            assert relative_error(own, hidden_states(model.base_model, ids)) < TOLERANCE
        logits = model(torch.tensor(SEQUENCES[1:2])).logits[0]
        assert relative_error(encoder.classify(SEQUENCES)[1].logits, logits) < TOLERANCE


@pytest.mark.parametrize(
    ("pooling", "rows"), [(gguf.PoolingType.LAST, slice(-1, None)), (gguf.PoolingType.MEAN, slice(None))]
)
def test_a_decoders_gguf_is_pooled_as_it_says(pooling, rows, tmp_path):
    model = make_model("qwen3")
    path = save_gguf(model, tmp_path / "tiny.gguf", edit=lambda writer: writer.add_pooling_type(pooling))
    expected = hidden_states(model.model, SEQUENCES[1])[rows].mean(axis=0, keepdims=True)
    assert relative_error(hs.Encoder(path).embed(SEQUENCES[1:2]), expected / np.linalg.norm(expected)) < TOLERANCE


def test_the_first_checkpoints_have_other_names_and_a_count_of_positions(bert):
    expected = np.asarray(hs.Encoder(bert).embed(TEXTS))

    def rename(key):
        return key.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    count = {"embeddings.position_ids": np.arange(200)[None]}
    edit_weights(bert, lambda weights: {rename(key): weight for key, weight in weights.items()} | count)
    np.testing.assert_array_equal(hs.Encoder(bert).embed(TEXTS), expected)


def test_both_spellings_of_modernberts_two_thetas_give_the_same_states(tmp_path):
    thetas = {"full_attention": 500000.0, "sliding_attention": 50.0}
    ropes = {kind: {"rope_type": "default", "rope_theta": theta} for kind, theta in thetas.items()}
    model = make("modernbert", transformers.AutoModel, rope_parameters=ropes)
    (nested,) = hs.Encoder(save_folder(model, tmp_path)).forward(SEQUENCES[1:2])
    assert relative_error(nested, hidden_states(model, SEQUENCES[1])) < TOLERANCE
    flat = {"global_rope_theta": 500000.0, "local_rope_theta": 50.0}
    edit_json(tmp_path / "config.json", remove=["rope_parameters", "layer_types"], **flat)
    np.testing.assert_array_equal(hs.Encoder(tmp_path).forward(SEQUENCES[1:2])[0], nested)


def describe(folder, pooling, dense=(), normalize=False, **settings):
    """Writes the files of sentence-transformers as its older releases did, which most models on the hub have."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    (folder / "1_Pooling").mkdir()
    flags = {"word_embedding_dimension": 48, "pooling_mode_mean_tokens": False, **pooling}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
    for layer in dense:
        modules.append((f"{len(modules)}_Dense", "Dense"))
        (folder / modules[-1][0]).mkdir()
        layer.save(str(folder / modules[-1][0]))
    modules += [(f"{len(modules)}_Normalize", "Normalize")] * normalize
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(modules)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 20, "do_lower_case": False}))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))


MODES = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("modes", [MODES, MODES[:1], MODES[-1:]], ids=["all", "first", "last"])
def test_pooling_dense_layers_prompts_and_length_follow_the_files(bert, modes, include_prompt, sentence_transformers):
    from sentence_transformers.sentence_transformer.modules import Dense

    torch.manual_seed(0)
    layers = [Dense(48 * len(modes), 40), Dense(40, 40, use_residual=True)]
    layers.append(Dense(40, 30, bias=False, activation_function=torch.nn.Identity(), use_residual=True))
    pooling = {f"pooling_mode_{mode}": True for mode in modes} | {"include_prompt": include_prompt}
    prompts = {"query": "w5 w6 ", "document": "w7 "}
    describe(
        bert,
        pooling,
        layers,
        normalize=include_prompt,
        prompts=prompts,
        default_prompt_name="document",
        truncate_dim=24,
    )
    reference = sentence_transformers.SentenceTransformer(str(bert), device="cpu")
    reference.save(str(bert / "newer"), create_model_card=False)

    for folder in [bert, bert / "newer"]:
        encoder = hs.Encoder(folder)
        assert (encoder.width, encoder.info["context"]) == (24, 20)
        for options in [{}, {"prompt_name": "query"}, {"prompt": "w9 w9 w9 "}, {"prompt": ""}]:
            expected = reference.encode(TEXTS, **options)
            assert relative_error(encoder.embed(TEXTS, truncate=True, **options), expected) < TOLERANCE
        expected = reference.similarity(reference.encode_query(TEXTS[:1]), reference.encode_document(TEXTS))[0]
        assert encoder.rerank(TEXTS[0], TEXTS, truncate=True) == pytest.approx(expected.tolist(), abs=TOLERANCE)


def test_minilm_matches(minilm, sentence_transformers):
    reference, texts = sentence_transformers.SentenceTransformer(str(minilm), device="cpu"), [*SENTENCES, "long " * 400]
    encoder = hs.Encoder(minilm)
    np.testing.assert_allclose(encoder.embed(texts, truncate=True), reference.encode(texts), atol=1e-5)
    short = reference.encode(SENTENCES, truncate_dim=100, normalize_embeddings=True)
    np.testing.assert_allclose(encoder.embed(SENTENCES, dimensions=100), short, atol=1e-5)
    with pytest.raises(ValueError, match=r"texts\[4\]: it has 402 tokens, but the context holds 256.*truncate"):
        encoder.embed(texts)
    assert hs.Encoder(minilm, context=512).embed(texts).shape == (5, 384)

    rounded = np.asarray(hs.Encoder(minilm, weights="int8").embed(SENTENCES))
    assert np.sum(rounded * reference.encode(SENTENCES), axis=1).min() > 0.99


def test_a_cross_encoder_matches(reranker, sentence_transformers):
    query, documents = "Who plays music?", [SENTENCES[0], *SENTENCES[2:], "long " * 600]
    pairs = [(query, document) for document in documents]
    expected = sentence_transformers.CrossEncoder(str(reranker), device="cpu").predict(pairs)
    np.testing.assert_allclose(hs.Encoder(reranker).rerank(query, documents, truncate=True), expected, atol=1e-4)


def test_a_cross_encoder_gets_its_default_prompt(tmp_path, sentence_transformers):
    word_tokenizer().save_pretrained(tmp_path)
    save_folder(make("roberta", transformers.AutoModelForSequenceClassification, num_labels=1), tmp_path)
    reference = sentence_transformers.CrossEncoder(str(tmp_path), prompts={"ask": "w5 w6 "}, default_prompt_name="ask")
    reference.save(str(tmp_path / "saved"), create_model_card=False)
    expected = reference.predict([(TEXTS[0], text) for text in TEXTS])
    np.testing.assert_allclose(hs.Encoder(tmp_path / "saved").rerank(TEXTS[0], TEXTS), expected, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("sentence_bert_config.json", {"modality_config": {"message": {"format": "flat"}}}, "chat template"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"max_length": 5}}}, "processing_kwargs"),
        ("sentence_bert_config.json", {"transformer_task": "text-generation"}, "transformer_task"),
        ("config_sentence_transformers.json", {"model_type": "CrossEncoder"}, "only a cross-encoder whose head"),
    ],
)
def test_files_that_ask_for_more_are_refused(bert, file, changes, message):
    describe(bert, {"pooling_mode_mean_tokens": True})
    edit_json(bert / file, **changes)
    with pytest.raises(ValueError, match=message):
        hs.Encoder(bert)


def test_a_text_has_the_same_bits_alone_in_a_batch_and_from_threads(bert):
    texts = [text_of(words(1 + count * 37 % 190, count)) for count in range(60)]
    together = np.asarray(hs.Encoder(bert).embed(texts))
    encoder = hs.Encoder(bert, prefill_chunk=100, threads=3)
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(lambda start: np.asarray(encoder.embed(texts[start : start + 3])), range(0, 60, 3)))
    np.testing.assert_array_equal(np.concatenate(parts), together)
    # So many that three threads tokenize them.
    np.testing.assert_array_equal(encoder.embed(texts * 2), np.tile(together, (2, 1)))


@pytest.mark.parametrize("has_head", [False, True])
def test_a_long_call_has_the_same_bits_while_short_ones_break_into_it(has_head, tmp_path):
    word_tokenizer().save_pretrained(tmp_path)
    auto_class = transformers.AutoModelForSequenceClassification if has_head else transformers.AutoModel
    folder = save_folder(make("bert", auto_class), tmp_path)
    # Each thread takes whole batches, but not the one text that is longer than a batch.
    texts = [text_of(words(90 if count == 400 else 1 + count * 7 % 30, count)) for count in range(900)]

    def read(encoder, texts):
        return np.array([result.logits for result in encoder.classify(texts)] if has_head else encoder.embed(texts))

    wanted, encoder = read(hs.Encoder(folder, threads=1), texts), hs.Encoder(folder, prefill_chunk=40, threads=3)
    np.testing.assert_array_equal(read(encoder, texts), wanted)
    with ThreadPoolExecutor(1) as pool:
        long_call = pool.submit(read, encoder, texts)
        while not long_call.done():
            np.testing.assert_array_equal(read(encoder, texts[:2]), wanted[:2])
            time.sleep(0.01)
    np.testing.assert_array_equal(long_call.result(), wanted)


def test_an_encoder_is_a_module_too(bert):
    module, ids = hs.Module.load(bert), np.array(words(5), np.int32)
    places = np.arange(5, dtype=np.int32)
    (hidden,) = module(ids, places, 0 * places, np.array([[0, 5]] * 5, np.int32), places)
    np.testing.assert_array_equal(hidden, hs.Encoder(bert).forward([ids])[0])
    assert hs.Settings().resolve(bert).context == 200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.forward([[4], []]), r"token_ids\[1\]: it is empty"),
        (lambda e: e.forward([[4]] * 500 + [[]] * 500), r"token_ids\[500\]: it is empty"),
        (lambda e: e.forward([[4, 96]]), "token id 96 at index 1, but ids must be below 96"),
        (lambda e: e.embed(TEXTS, prompt_name="query"), r'prompt_name is "query", but the model\'s prompts are \[\]'),
        (lambda e: e.embed(TEXTS, dimensions=49), "dimensions is 49, but must be from 1 to 48"),
    ],
)
def test_bad_arguments_are_refused(bert, call, message):
    encoder = hs.Encoder(bert)
    with pytest.raises(ValueError, match=message):
        call(encoder)
    assert encoder.embed([]).shape == (0, 48)


def test_what_cannot_run_is_refused_by_name(bert):
    with pytest.raises(ValueError, match="a bert model opens with Encoder, not with Generator"):
        hs.Generator(bert)
    with pytest.raises(ValueError, match="kv_cache is for language models, not for an encoder"):
        hs.Encoder(bert, kv_cache="q8_0")
    with pytest.raises(ValueError, match="context is 201, but the model supports 200"):
        hs.Encoder(bert, context=201)
    for module, message in [
        ({"path": "1_Weighted", "type": "x.WeightedLayerPooling"}, "has x.WeightedLayerPooling"),
        ({"path": "../1_Pooling", "type": "x.Pooling"}, "a folder within the model's"),
    ]:
        (bert / "modules.json").write_text(json.dumps([module]))
        with pytest.raises(ValueError, match=message):
            hs.Encoder(bert)
    (bert / "modules.json").unlink()
    edit_json(bert / "config.json", position_embedding_type="relative_key")
    with pytest.raises(ValueError, match="position_embedding_type"):
        hs.Encoder(bert)
