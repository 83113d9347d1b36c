//! Times the fastest GPU on random weights at Llama-3-8B's shapes, in the types of a Q4_K_M file. It needs no network.
//!
//! A decode step must read each weight once, so its speed is given as a share of what the device's own copies reach.
//! Exits with status 1 below the target. The arguments are the layers, by default 32, and the prompt's tokens, 512.

use std::{env, process::ExitCode, time::Instant};

use hotshoe::{
    Access, Activations, Backend, DType, GenerateOptions, Generator, ParameterIndex, Result, Settings, Tensor,
};
use hotshoe_gpu::{Adapter, Gpu, copy_bandwidth};

const TARGET: f64 = 0.6;
const VOCABULARY: usize = 128_256;
const WIDTH: usize = 4096;
const KV_WIDTH: usize = 1024;
const MLP_WIDTH: usize = 14_336;
const ROUNDS: usize = 3;

/// 64 random rows, over and over, which makes no difference to the time.
fn matrix(dtype: DType, [rows, columns]: [usize; 2]) -> Result<Tensor> {
    let value = |index: usize| {
        ((index as u32).wrapping_mul(0x9e37_79b9).rotate_left(13).wrapping_mul(0x85eb_ca6b) as i32) as f32
    };
    let values = (0..64 * columns).map(|index| value(index) / 2f32.powi(31) / (columns as f32).sqrt());
    let some = Tensor::from_vec(values.collect(), &[64, columns])?.to(dtype)?;
    Tensor::from_bytes(dtype, &[rows, columns], some.bytes()?.repeat(rows / 64))
}

/// The model, and the bytes of weights that a decode step reads.
fn model(layers: usize) -> Result<(ParameterIndex, usize)> {
    let index = ParameterIndex::new();
    index.set_metadata("general.architecture", "llama");
    index.set_metadata("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
    for (key, size) in [
        ("block_count", layers),
        ("context_length", 8192),
        ("embedding_length", WIDTH),
        ("feed_forward_length", MLP_WIDTH),
        ("attention.head_count", 32),
        ("attention.head_count_kv", 8),
    ] {
        index.set_metadata(&format!("llama.{key}"), size as u32);
    }
    let norm = Tensor::from_vec(vec![1f32; WIDTH], &[WIDTH])?;
    let mut tensors =
        vec![("output".to_string(), matrix(DType::Q6K, [VOCABULARY, WIDTH])?), ("output_norm".into(), norm.clone())];
    for (name, is_precise, shape) in [
        ("attn_q", false, [WIDTH, WIDTH]),
        ("attn_k", false, [KV_WIDTH, WIDTH]),
        ("attn_v", true, [KV_WIDTH, WIDTH]),
        ("attn_output", false, [WIDTH, WIDTH]),
        ("ffn_gate", false, [MLP_WIDTH, WIDTH]),
        ("ffn_up", false, [MLP_WIDTH, WIDTH]),
        ("ffn_down", true, [WIDTH, MLP_WIDTH]),
    ] {
        let both = [matrix(if is_precise { DType::Q6K } else { DType::Q4K }, shape)?, matrix(DType::Q4K, shape)?];
        tensors.extend((0..layers).map(|layer| (format!("blk.{layer}.{name}"), both[layer % 2].clone())));
    }
    tensors.extend(
        (0..layers).flat_map(|layer| ["attn", "ffn"].map(|name| (format!("blk.{layer}.{name}_norm"), norm.clone()))),
    );
    let read = tensors.iter().map(|(_, tensor)| tensor.byte_len()).sum();
    tensors.push(("token_embd".into(), matrix(DType::Q4K, [VOCABULARY, WIDTH])?));
    tensors
        .iter()
        .try_for_each(|(name, tensor)| index.add_buffer(&format!("{name}.weight"), tensor, Access::READ, None))?;
    Ok((index, read))
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let argument = |place, default| env::args().nth(place).map_or(Ok(default), |text| text.parse::<usize>());
    let (layers, prompt_tokens) = (argument(1, 32)?, argument(2, 512)?);
    let (steps, gpu) = (prompt_tokens.div_ceil(8), Gpu::shared(Adapter::named(None)?)?);
    let bandwidth = copy_bandwidth(&gpu)?;
    println!("{}, {}: copies move {:.0} GB/s\n", gpu.adapter().name(), gpu.adapter().driver(), bandwidth / 1e9);

    // Beside this program, since the system's temporary folder may be in memory.
    let folder = tempfile::tempdir_in(env::current_exe()?.parent().ok_or("the program has no folder")?)?;
    let (path, (index, bytes)) = (folder.path().join("model.gguf"), model(layers)?);
    index.save(&path)?;

    println!(
        "| Activations | Load | Prefill | Decode | Of copy bandwidth | Dispatches | Submissions | Bytes read back |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let mut best_share = 0f64;
    for activations in [Activations::Auto, Activations::Float32] {
        let settings =
            Settings::default().backend(Backend::Gpu).activations(activations).benchmark(true).cache_dir(":nocache");
        let start = Instant::now();
        let generator = Generator::load(&path, &settings)?;
        let (load, mut prefill, mut decode, mut counted) =
            (start.elapsed().as_secs_f64(), 0f64, 0f64, Default::default());
        for round in 0..ROUNDS {
            // Each prompt starts with another token, so that no prefix is reused.
            let prompt =
                |len: usize| Vec::from_iter((0..len).map(|place| ((round + len) * 7919 + place * 31) as u32 % 100_000));
            let start = Instant::now();
            generator.generate(prompt(prompt_tokens), &GenerateOptions::default().max_tokens(1))?;
            prefill = prefill.max(prompt_tokens as f64 / start.elapsed().as_secs_f64());

            let sampling = || GenerateOptions::default().temperature(0.8).top_k(40).top_p(0.95).ignore_eos(true);
            generator.generate(prompt(1), &sampling().max_tokens(steps))?;
            let (before, start) = (gpu.counters(), Instant::now());
            generator.generate(prompt(1), &sampling().max_tokens(steps))?;
            (decode, counted) = (decode.max(steps as f64 / start.elapsed().as_secs_f64()), gpu.counters() - before);
        }
        let (name, share) = (generator.info().activations, decode * bytes as f64 / bandwidth);
        let [dispatches, submissions, read] =
            [counted.dispatches, counted.submissions, counted.bytes_read].map(|all| all as f64 / steps as f64);
        let percent = 100.0 * share;
        println!(
            "| {name} | {load:.1} s | {prefill:.1}/s | {decode:.1}/s | **{percent:.0}%** | {dispatches} | {submissions} | {read} |"
        );
        best_share = best_share.max(share);
    }
    println!("\nA step reads {:.2} GB of weights. The target is {:.0}%.", bytes as f64 / 1e9, 100.0 * TARGET);
    Ok(if best_share >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
