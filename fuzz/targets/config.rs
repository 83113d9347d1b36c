//! The text files of a model's folder: configs, tokenizers and chat templates. The heading is `model/file`.

#![no_main]

use std::{fs, os::unix::fs::symlink, path::Path};

use hotshoe::{
    Audio, EmbedOptions, Encoder, GenerateOptions, Generator, Message, Model, ModelKind, Result, ScoreOptions,
    TranscribeOptions, Transcriber,
};
use hotshoe_fuzz::{accepted, deadline, heading, model, mutate_json, scratch, settings};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate_json(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((path, contents)) = heading(input) else { return };
    let Some((name, file)) = path.split_once('/').filter(|(name, _)| !name.is_empty() && !path.contains("..")) else {
        return;
    };
    if model(path).is_file() {
        let folder = scratch();
        mirror(&model(name), folder, (&model(name).join(file), contents));
        accepted(run(folder));
    }
});

/// Links to each file, but for one that gets other contents.
fn mirror(from: &Path, to: &Path, replaced: (&Path, &[u8])) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            fs::create_dir(&target).unwrap();
            mirror(&source, &target, replaced);
        } else if source == replaced.0 {
            fs::write(target, replaced.1).unwrap();
        } else {
            symlink(source, target).unwrap();
        }
    }
}

fn run(folder: &Path) -> Result<()> {
    match Model::from(folder).kind(&|_| Ok(()))? {
        ModelKind::Encoder => {
            let encoder = Encoder::load(folder, &settings())?.with_interrupt(deadline());
            accepted(encoder.embed([vec![5, 6]], &EmbedOptions::default()));
            accepted(encoder.embed(["w5 W6 é"], &EmbedOptions::default()));
            accepted(encoder.rerank("w5", ["w6"], &ScoreOptions::default().truncate(true)));
        }
        ModelKind::Transcriber => {
            let transcriber = Transcriber::load(folder, &settings())?.with_interrupt(deadline());
            let audio = Audio::samples((0..4000).map(|at| (at as f32).sin()).collect(), 16000);
            let options = TranscribeOptions::default().beam_size(1).word_timestamps(true);
            accepted(transcriber.transcribe(audio, &options));
        }
        _ => {
            let generator = Generator::load(folder, &settings())?.with_interrupt(deadline());
            let mut options = GenerateOptions::default().max_tokens(2);
            if folder.join("lora").is_dir() {
                generator.load_adapter("lora", folder.join("lora"))?;
                options.adapter = Some("lora".into());
            }
            accepted(generator.generate(vec![5, 6], &options));
            if generator.tokenizer().is_ok() {
                accepted(generator.generate("w5 é", &options));
                accepted(generator.chat(&[Message::user("Hi")], &options));
            }
        }
    }
    Ok(())
}
