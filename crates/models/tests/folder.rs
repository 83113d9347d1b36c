//! What a folder's configs become: the graph's structure, its rope, the generation defaults, or an error.
//!
//! The logits themselves are compared with `transformers` in the Python tests.

use std::fs;

use hotshoe_graph::{Op, Source};
use hotshoe_models::{GenerationDefaults, LanguageModel, check_folder};
use hotshoe_params::ParameterIndex;
use hotshoe_tensor::{ErrorKind, Result, Tensor};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with the config of a two-layer Llama, after `changes`.
fn folder(changes: &Value) -> TempDir {
    let mut config = json!({
        "model_type": "llama", "vocab_size": 10, "hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 2,
        "num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": true,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn weights() -> ParameterIndex {
    let mut index = ParameterIndex::new();
    let mut add = |module: &str, shape: &[usize]| {
        let zeros = Tensor::from_vec(vec![0f32; shape.iter().product()], shape).unwrap();
        index.insert_tensor(format!("model.{module}.weight"), zeros);
    };
    add("embed_tokens", &[10, 32]);
    add("norm", &[32]);
    let modules: [(&str, &[usize]); 9] = [
        ("input_layernorm", &[32]),
        ("self_attn.q_proj", &[32, 32]),
        ("self_attn.k_proj", &[16, 32]),
        ("self_attn.v_proj", &[16, 32]),
        ("self_attn.o_proj", &[32, 32]),
        ("post_attention_layernorm", &[32]),
        ("mlp.gate_proj", &[8, 32]),
        ("mlp.up_proj", &[8, 32]),
        ("mlp.down_proj", &[32, 8]),
    ];
    for layer in 0..2 {
        modules.iter().for_each(|(module, shape)| add(&format!("layers.{layer}.{module}"), shape));
    }
    index
}

fn load(changes: &Value) -> Result<LanguageModel> {
    LanguageModel::from_folder(folder(changes).path(), &weights())
}

/// The frequencies and amplitude of each rope table.
fn ropes(model: &LanguageModel) -> Vec<(Vec<f32>, f32)> {
    let rope = |op: &Op| {
        let Op::RopeTable { frequencies, amplitude, .. } = op else { return None };
        let Source::Constant(frequencies) = &model.graph.value(*frequencies).source else { panic!("no constant") };
        Some((frequencies.to_f32_vec().unwrap(), *amplitude))
    };
    model.graph.nodes().iter().filter_map(|node| rope(&node.op)).collect()
}

#[test]
fn the_graph_is_fused_and_drops_unwanted_rows_after_the_last_attention() {
    let graph = load(&json!({})).unwrap().graph;
    let ops: Vec<_> = graph.nodes().iter().map(|node| node.op.name()).collect();
    let (attend, rest) = ("rope rope paged_attention", "matmul rms_norm gated_matmul matmul");
    let layers =
        format!("rms_norm matmul rope_table {attend} {rest} rms_norm matmul {attend} gather_rows gather_rows {rest}");
    assert_eq!(ops.join(" "), format!("embedding {layers} rms_norm matmul"));
}

#[test]
fn a_head_that_equals_the_embedding_is_held_once() {
    let mut index = weights();
    index.insert_tensor("lm_head.weight", index.tensor("model.embed_tokens.weight").unwrap());
    let graph = LanguageModel::from_folder(folder(&json!({})).path(), &index).unwrap().graph;
    assert_eq!(graph.weights().count(), index.len() - 1);
}

/// The expected values are the `inv_freq` and `attention_scaling` of `transformers`.
#[test]
fn rope_frequencies_have_the_bits_that_transformers_gives() {
    let llama3 = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 8192.0,
    });
    let yarn = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 32768});
    let cases: [(Value, [f32; 8], f32); 4] = [
        (
            json!(null),
            [1.0, 0.19392276, 0.03760603, 0.007292665, 0.0014142134, 0.0002742482, 5.3182957e-5, 1.0313385e-5],
            1.0,
        ),
        (
            json!({"type": "linear", "factor": 3}),
            [0.33333334, 0.06464092, 0.012535344, 0.0024308884, 0.0004714045, 9.141606e-5, 1.7727652e-5, 3.4377952e-6],
            1.0,
        ),
        (
            llama3,
            [1.0, 0.19392276, 0.03760603, 0.007292665, 0.000524846, 3.4281024e-5, 6.6478697e-6, 1.2891732e-6],
            1.0,
        ),
        (
            yarn,
            [1.0, 0.19392276, 0.03760603, 0.007292665, 0.0010606601, 0.0001371241, 1.3295739e-5, 2.5783463e-6],
            1.1386294,
        ),
    ];
    for (scaling, frequencies, amplitude) in cases {
        let model = load(&json!({"rope_theta": 500_000, "rope_scaling": scaling})).unwrap();
        assert_eq!(ropes(&model), [(frequencies.to_vec(), amplitude)], "{scaling}");
    }
}

#[test]
fn each_type_of_layer_may_have_its_own_rope() {
    let model = load(&json!({
        "model_type": "mistral", "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {"full_attention": {"rope_theta": 65536}, "sliding_attention": {"rope_theta": 256}},
    }));
    let second_frequencies: Vec<_> = ropes(&model.unwrap()).iter().map(|(frequencies, _)| frequencies[1]).collect();
    assert_eq!(second_frequencies, [0.5, 0.25]);
}

#[test]
fn an_absent_window_takes_the_default_and_a_null_one_is_off() {
    let cases = [
        (json!({"model_type": "mistral"}), Some(4096)),
        (json!({"model_type": "mistral", "sliding_window": null}), None),
        (json!({"sliding_window": 4}), None),
    ];
    for (changes, window) in cases {
        let graph = load(&changes).unwrap().graph;
        let windows = graph.nodes().iter().filter_map(|node| match node.op {
            Op::PagedAttention(attention) => Some(attention.window),
            _ => None,
        });
        assert_eq!(windows.collect::<Vec<_>>(), [window; 2], "{changes}");
    }
}

#[test]
fn bad_values_are_refused_by_name() {
    use ErrorKind::{Malformed, Unsupported};
    let sliding = ["sliding_attention"; 2];
    let cases = [
        (json!({"model_type": null}), Unsupported, "is null, but the known ones are llama, mistral, mixtral"),
        (json!({"quantization_config": {"bits": 4}}), Unsupported, r#"config.json is {"bits":4}"#),
        (json!({"hidden_act": "mish"}), Unsupported, r#"`hidden_act` in config.json is "mish""#),
        (json!({"is_causal": false}), Unsupported, "`is_causal`"),
        (json!({"partial_rotary_factor": 0.5}), Unsupported, "`partial_rotary_factor` in config.json is 0.5"),
        (json!({"hidden_size": "32"}), Malformed, r#"is "32", but must be a whole number from 1 to 16777216"#),
        (json!({"hidden_size": 32.5}), Malformed, "`hidden_size` in config.json is 32.5"),
        (json!({"hidden_size": 1}), Malformed, "divides the width 1"),
        (json!({"head_dim": 15}), Malformed, "rope needs an even width"),
        (json!({"num_key_value_heads": 3}), Malformed, "is 3, but must be a divisor of the 2 attention heads"),
        (json!({"max_position_embeddings": 1e30}), Malformed, "`max_position_embeddings`"),
        (json!({"rms_norm_eps": -1}), Malformed, "`rms_norm_eps` in config.json is -1"),
        (json!({"attention_bias": "no"}), Malformed, "must be true or false"),
        (json!({"rope_theta": 0}), Malformed, "`rope_theta` in config.json is 0"),
        (json!({"rope_scaling": 4}), Malformed, "`rope_scaling` in config.json is 4, but must be a JSON object"),
        (json!({"rope_scaling": {"factor": 4}}), Malformed, "`rope_scaling.rope_type` in config.json is missing"),
        (json!({"rope_scaling": {"type": "linear"}}), Malformed, "`rope_scaling.factor` in config.json is missing"),
        (json!({"rope_parameters": {"sliding_attention": {}}}), Malformed, "`rope_parameters.full_attention`"),
        (json!({"model_type": "mistral", "layer_types": ["full_attention"]}), Malformed, "each of the 2 layers"),
        (json!({"model_type": "qwen2", "layer_types": sliding, "sliding_window": null}), Malformed, "`sliding_window`"),
        (json!({"eos_token_id": "</s>"}), Malformed, "must be a token id or a list of them"),
        (json!({"top_p": 2}), Malformed, "`top_p` in config.json is 2, but must be a number from 0 to 1"),
    ];
    for (changes, kind, phrase) in cases {
        let error = load(&changes).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(phrase), "{changes}: {error:?}");
    }
}

#[test]
fn a_folder_is_checked_from_its_config_alone() {
    check_folder(folder(&json!({})).path()).unwrap();
    for changes in [json!({"model_type": "mamba"}), json!({"quantization_config": {"quant_method": "hqq"}})] {
        assert_eq!(check_folder(folder(&changes).path()).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}

#[test]
fn generation_defaults_follow_transformers() {
    let base = || GenerationDefaults { end_tokens: vec![2], ..Default::default() };
    let cases = [
        (None, GenerationDefaults { repetition_penalty: Some(1.5), ..base() }),
        (Some(json!({"temperature": 0.5, "max_length": 20})), base()),
        (Some(json!({"eos_token_id": [7, 2, -1, 10]})), GenerationDefaults { end_tokens: vec![2, 7], ..base() }),
        (Some(json!({"do_sample": true})), GenerationDefaults { temperature: Some(1.0), top_k: Some(50), ..base() }),
        (
            Some(json!({"do_sample": true, "temperature": 0.5, "top_k": 0, "top_p": 0.9, "max_new_tokens": 8})),
            GenerationDefaults { temperature: Some(0.5), top_p: Some(0.9), max_tokens: Some(8), ..base() },
        ),
    ];
    for (generation, expected) in cases {
        let folder = folder(&json!({"eos_token_id": 2, "repetition_penalty": 1.5}));
        if let Some(generation) = &generation {
            fs::write(folder.path().join("generation_config.json"), generation.to_string()).unwrap();
        }
        let model = LanguageModel::from_folder(folder.path(), &weights()).unwrap();
        assert_eq!(model.generation, expected, "{generation:?}");
    }
}

fn any_value() -> impl Strategy<Value = Value> {
    let odd = json!([null, true, "", [], {}, [[1]], -1, 0.5, 1e-30, 1e30, 1e300, 16_777_216, u64::MAX]);
    prop_oneof![(0..70).prop_map(Value::from), select(odd.as_array().unwrap().clone())]
}

fn any_object(keys: &'static str) -> impl Strategy<Value = Value> {
    let key = select(keys.split_whitespace().collect::<Vec<_>>());
    proptest::collection::vec((key, any_value()), 0..3).prop_map(Value::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_config_gives_a_sound_model_or_an_error_about_the_folder(
        mut changes in any_object(
            "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads \
             head_dim max_position_embeddings rms_norm_eps rope_theta sliding_window layer_types eos_token_id top_k"
        ),
        mut scaling in any_object("factor original_max_position_embeddings beta_fast beta_slow mscale rope_theta"),
        architecture in select(&["llama", "mistral"]),
        rope_type in select(&["default", "linear", "yarn"]),
    ) {
        scaling["rope_type"] = rope_type.into();
        changes["rope_scaling"] = scaling;
        changes["model_type"] = architecture.into();
        match load(&changes) {
            Ok(model) => {
                prop_assert!((1..=1 << 24).contains(&model.common.context));
                prop_assert!(ropes(&model).iter().flat_map(|(frequencies, _)| frequencies).all(|f| f.is_finite()));
            }
            Err(error) => prop_assert!([ErrorKind::Malformed, ErrorKind::Unsupported].contains(&error.kind())),
        }
    }
}
