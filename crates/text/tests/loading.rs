//! What a tokenizer takes from its files besides the vocabulary, and what it refuses.

use hotshoe_params::{Metadata, MetadataArray};
use hotshoe_tensor::{ErrorKind, Result};
use hotshoe_text::{EncodeOptions, Tokenizer};
use serde_json::{Value, json};

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const UNUSED: i32 = 5;

fn strings(texts: &[&str]) -> MetadataArray {
    MetadataArray::String(texts.iter().map(|text| text.to_string()).collect())
}

/// A byte-level vocabulary of `a`, `b` and `ab`, followed by `more` with their types.
fn gguf(more: &[(&str, i32)]) -> Metadata {
    let (tokens, types): (Vec<_>, _) =
        [("a", NORMAL), ("b", NORMAL), ("ab", NORMAL)].iter().chain(more).copied().unzip();
    let mut metadata = Metadata::new();
    metadata.insert("tokenizer.ggml.model", "gpt2");
    metadata.insert("tokenizer.ggml.pre", "qwen2");
    metadata.insert("tokenizer.ggml.tokens", strings(&tokens));
    metadata.insert("tokenizer.ggml.token_type", MetadataArray::I32(types));
    metadata.insert("tokenizer.ggml.merges", strings(&["a b"]));
    metadata
}

fn folder(files: &[(&str, Value)]) -> Result<Tokenizer> {
    let folder = tempfile::tempdir().unwrap();
    for (name, json) in files {
        std::fs::write(folder.path().join(name), json.to_string()).unwrap();
    }
    Tokenizer::from_folder(folder.path())
}

fn tokenizer_json(vocabulary: Value, merges: Value) -> (&'static str, Value) {
    ("tokenizer.json", json!({"model": {"type": "BPE", "vocab": vocabulary, "merges": merges}}))
}

#[track_caller]
fn assert_refused(result: Result<Tokenizer>, kind: ErrorKind, message: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(message), "{error}");
}

#[test]
fn gguf_end_tokens_are_the_named_and_the_well_known() {
    let mut metadata = gguf(&[("<|im_end|>", NORMAL), ("</s>", NORMAL), ("<stop>", CONTROL), ("<eos>", CONTROL)]);
    metadata.insert("tokenizer.ggml.eos_token_id", 6u32);
    metadata.insert("tokenizer.ggml.eot_token_id", 5u32);
    let tokenizer = Tokenizer::from_gguf(&metadata).unwrap();
    assert_eq!(tokenizer.end_tokens(), [6, 5, 3]);
    assert_eq!(tokenizer.decode(&[0, 3, 4], true).unwrap(), "a</s>");
}

#[test]
fn the_end_of_a_message_does_not_end_a_turn_that_has_its_own_end() {
    let ends = |more| Tokenizer::from_gguf(&gguf(more)).unwrap().end_tokens().to_vec();
    assert_eq!(ends(&[("<|end|>", CONTROL)]), [3]);
    assert_eq!(ends(&[("<|end|>", CONTROL), ("<|return|>", CONTROL)]), [4]);
}

#[test]
fn gguf_keys_decide_what_is_added_to_a_text() {
    let mut metadata = gguf(&[("<s>", CONTROL), ("</s>", CONTROL)]);
    metadata.insert("tokenizer.ggml.bos_token_id", 3u32);
    metadata.insert("tokenizer.ggml.eos_token_id", 4u32);
    let ids = |metadata: &_| Tokenizer::from_gguf(metadata).unwrap().encode("ab", EncodeOptions::default()).unwrap();
    assert_eq!(ids(&metadata), [2]);
    metadata.insert("tokenizer.ggml.pre", "llama-bpe");
    assert_eq!(ids(&metadata), [3, 2]);
    metadata.insert("tokenizer.ggml.add_bos_token", false);
    metadata.insert("tokenizer.ggml.add_eos_token", true);
    assert_eq!(ids(&metadata), [2, 4]);
}

#[test]
fn filler_tokens_and_ids_past_the_vocabulary_have_no_text() {
    let tokenizer = Tokenizer::from_gguf(&gguf(&[("[PAD3]", UNUSED), ("", NORMAL), ("", NORMAL)])).unwrap();
    assert_eq!(tokenizer.vocabulary_size(), 6);
    assert_eq!(tokenizer.decode(&[0, 3, 4, 6, u32::MAX, 1], false).unwrap(), "ab");
}

#[test]
fn inconsistent_gguf_vocabularies_are_refused() {
    use ErrorKind::{Malformed, NotFound, Unsupported};
    let with = |key: &str, value: hotshoe_params::MetadataValue| {
        let mut metadata = gguf(&[]);
        metadata.insert(format!("tokenizer.ggml.{key}"), value);
        Tokenizer::from_gguf(&metadata)
    };
    assert_refused(Tokenizer::from_gguf(&Metadata::new()), NotFound, "no vocabulary");
    assert_refused(with("model", "no_vocab".into()), NotFound, "no vocabulary");
    assert_refused(with("model", "rwkv".into()), Unsupported, "\"rwkv\"");
    assert_refused(with("pre", "qwen99".into()), Unsupported, "\"qwen99\"");
    assert_refused(with("eos_token_id", 3u32.into()), Malformed, "eos_token_id is 3, but the vocabulary has 3");
    assert_refused(with("add_bos_token", true.into()), Malformed, "no bos_token_id");
    assert_refused(with("token_type", MetadataArray::I32(vec![1]).into()), Malformed, "1 entries for 3 tokens");
    assert_refused(with("tokens", strings(&["a", "b", "a"]).into()), Malformed, "\"a\" twice");
    assert_refused(with("merges", strings(&["ab"]).into()), Malformed, "\"ab\" is not two tokens");
    assert_refused(with("merges", strings(&["ab ab"]).into()), Malformed, "not in the vocabulary");
    assert_refused(with("merges", strings(&["b a"]).into()), Malformed, "ba");
}

#[test]
fn a_folder_names_its_start_and_end_tokens() {
    let file = || tokenizer_json(json!({"a": 0, "<s>": 1, "</s>": 2, "<|endoftext|>": 7}), json!([]));
    let tokens = |name, json| {
        let tokenizer = folder(&[file(), (name, json)]).unwrap();
        assert_eq!(tokenizer.vocabulary_size(), 8);
        (tokenizer.bos_token(), tokenizer.end_tokens().to_vec())
    };
    let config = "tokenizer_config.json";
    assert_eq!(tokens(config, json!({})), (None, vec![]));
    assert_eq!(tokens(config, json!({"bos_token": "<s>", "eos_token": {"content": "</s>"}})), (Some(1), vec![2]));
    assert_eq!(tokens(config, json!({"tokenizer_class": "LlamaTokenizerFast", "bos_token": null})), (None, vec![2]));
    assert_eq!(tokens("special_tokens_map.json", json!({"eos_token": "</s>"})), (None, vec![2]));
    assert_eq!(tokens("config.json", json!({"model_type": "gpt2"})), (Some(7), vec![7]));
}

#[test]
fn a_folder_ends_a_turn_where_its_template_does() {
    let ends = |special: &[&str], template| {
        let config = json!({"additional_special_tokens": special, "chat_template": template});
        let files = [tokenizer_json(json!({"<|im_end|>": 0}), json!([])), ("tokenizer_config.json", config)];
        folder(&files).unwrap().end_tokens().to_vec()
    };
    assert_eq!(ends(&["<|endoftext|>", "<end_of_turn>"], "<end_of_turn><|im_end|>"), [2]);
    assert_eq!(ends(&["<|end|>"], "<|end|>"), [1]);
    assert_eq!(ends(&["<|end|>", "<|return|>", "<|call|>"], "<|end|><|return|><|call|>"), [2, 3]);
}

#[test]
fn phi3_markers_swallow_the_space_after_them() {
    let mut metadata = gguf(&[("▁", NORMAL), ("<|user|>", CONTROL)]);
    metadata.insert("general.architecture", "phi3");
    metadata.insert("tokenizer.ggml.model", "llama");
    let ids = Tokenizer::from_gguf(&metadata).unwrap().encode("<|user|>  a", EncodeOptions::default()).unwrap();
    assert_eq!(ids, [1, 4, 3, 0]);
}

#[test]
fn damaged_folders_are_refused() {
    use ErrorKind::{Malformed, NotFound};
    let good = || tokenizer_json(json!({"a": 0}), json!([]));
    let config = |json| folder(&[good(), ("tokenizer_config.json", json)]);
    assert_refused(folder(&[]), NotFound, "tokenizer.json");
    assert_refused(folder(&[("tokenizer.json", json!({}))]), Malformed, "tokenizer.json: missing field `model`");
    assert_refused(folder(&[tokenizer_json(json!({"a": 0}), json!(["a a"]))]), Malformed, "not in the vocabulary");
    assert_refused(config(json!([])), Malformed, "tokenizer_config.json: the file must hold a JSON object");
    assert_refused(config(json!({"added_tokens_decoder": {"x": "y"}})), Malformed, "not an id and a token");

    let (name, mut file) = good();
    file["normalizer"] = json!({"type": "Precompiled", "precompiled_charsmap": null});
    assert_refused(folder(&[(name, file)]), Malformed, "tokenizer");
}
