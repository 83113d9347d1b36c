//! Writes a two-layer Llama folder with arbitrary weights and a tokenizer of single letters.

use std::{fs, path::Path};

use hotshoe::Settings;
use serde_json::{Map, Value, json};
use tempfile::TempDir;

pub const CONTEXT: usize = 96;
/// The letters are ids 0 to 25, and the start and end tokens follow. The ids after them have logits but no text.
pub const VOCABULARY: usize = 32;
pub const START: u32 = 26;
pub const END: u32 = 27;

const HIDDEN: usize = 64;

/// The default, except that it keeps out of the user's cache folder.
pub fn settings() -> Settings {
    Settings::default().cache_dir(":nocache")
}

pub fn folder() -> TempDir {
    folder_with(HIDDEN)
}

pub fn folder_with(mlp_width: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let config = json!({
        "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": HIDDEN, "intermediate_size": mlp_width,
        "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": CONTEXT,
        "bos_token_id": START, "eos_token_id": END,
    });
    write_json(folder.path(), "config.json", &config);
    write_weights(folder.path(), mlp_width);
    write_tokenizer(folder.path());
    folder
}

pub fn write_json(folder: &Path, name: &str, value: &Value) {
    fs::write(folder.join(name), value.to_string()).unwrap();
}

fn write_weights(folder: &Path, mlp_width: usize) {
    let mut shapes = vec![("model.norm".to_string(), vec![HIDDEN])];
    shapes.extend(["model.embed_tokens", "lm_head"].map(|name| (name.into(), vec![VOCABULARY, HIDDEN])));
    for layer in ["model.layers.0", "model.layers.1"] {
        let matrices = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
        let shape = |name| match name {
            "mlp.gate" | "mlp.up" => vec![mlp_width, HIDDEN],
            "mlp.down" => vec![HIDDEN, mlp_width],
            _ => vec![HIDDEN, HIDDEN],
        };
        shapes.extend(matrices.map(|name| (format!("{layer}.{name}_proj"), shape(name))));
        shapes.extend(["input", "post_attention"].map(|name| (format!("{layer}.{name}_layernorm"), vec![HIDDEN])));
    }

    let (mut header, mut data) = (Map::new(), Vec::new());
    for (name, shape) in shapes {
        let (start, mean) = (data.len(), if shape.len() == 1 { 1.0 } else { 0.0 });
        let values = (start..).take(shape.iter().product()).map(|index| mean + 0.3 * (index as f64).powi(2).sin());
        data.extend(values.flat_map(|value| (value as f32).to_le_bytes()));
        let entry = json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]});
        header.insert(format!("{name}.weight"), entry);
    }
    let header = Value::Object(header).to_string().into_bytes();
    fs::write(folder.join("model.safetensors"), [(header.len() as u64).to_le_bytes().into(), header, data].concat())
        .unwrap();
}

fn write_tokenizer(folder: &Path) {
    let letters: Map<_, _> = ('a'..='z').zip(0..).map(|(letter, id)| (letter.to_string(), json!(id))).collect();
    let special = |id, content| {
        json!({"id": id, "content": content, "special": true,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    };
    let start_first = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let tokenizer = json!({
        "model": {"type": "BPE", "vocab": letters, "merges": []},
        "added_tokens": [special(START, "<s>"), special(END, "</s>")],
        "post_processor": {"type": "TemplateProcessing", "single": start_first, "pair": start_first,
                           "special_tokens": {"<s>": {"id": "<s>", "ids": [START], "tokens": ["<s>"]}}},
        "decoder": {"type": "Fuse"},
    });
    write_json(folder, "tokenizer.json", &tokenizer);
    let template = "{{ bos_token }}{% for m in messages %}{{ m.role[0] + m.content + eos_token }}{% endfor %}\
                    {% if add_generation_prompt %}a{% endif %}";
    let config = json!({"bos_token": "<s>", "eos_token": "</s>", "chat_template": template});
    write_json(folder, "tokenizer_config.json", &config);
}
