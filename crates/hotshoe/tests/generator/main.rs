//! The public API, on a tiny model.

mod cache;
mod modules;
mod tiny;

use std::{
    cell::RefCell,
    fmt::Debug,
    fs,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use hotshoe::{
    ChatOptions, DType, EncodeOptions, Error, ErrorKind, FinishReason, GenerateOptions, Generator, Message, Model,
    Progress, Result, Session, Stage, Stream, Tokenizer, Weights,
};
use serde_json::json;
use tiny::{CONTEXT, END, START, VOCABULARY};

fn load() -> Generator {
    Generator::load(tiny::folder().path(), &tiny::settings()).unwrap()
}

/// Exactly `count` letters.
fn letters(count: usize) -> GenerateOptions {
    GenerateOptions::default().max_tokens(count).logit_bias([START, END].map(|id| (id, f32::NEG_INFINITY)))
}

#[track_caller]
fn assert_fails(result: Result<impl Debug>, kind: ErrorKind, message: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(message), "{error:?}");
}

#[test]
fn handles_can_cross_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sent<T: Send + 'static>() {}
    let _ = (
        shared::<Generator>,
        shared::<Session>,
        shared::<Tokenizer>,
        shared::<Model>,
        shared::<GenerateOptions>,
        shared::<hotshoe::Encoder>,
        shared::<hotshoe::Transcriber>,
        shared::<hotshoe::Audio>,
        shared::<hotshoe::Tensor>,
        shared::<hotshoe::ParameterIndex>,
        shared::<hotshoe::ParameterProvider>,
        shared::<hotshoe::ParameterEntry>,
        shared::<hotshoe::FileHandle>,
        shared::<hotshoe::Settings>,
        shared::<hotshoe::CompileOptions>,
        shared::<hotshoe::Error>,
        sent::<Stream>,
        sent::<hotshoe::Segments>,
    );
}

#[test]
fn greedy_decoding_follows_the_logits() {
    let generator = load();
    let reply = generator.generate("abc", &letters(40)).unwrap();
    let logits = generator.logits(&[&[START, 0, 1, 2], &reply.token_ids[..39]].concat()).unwrap();
    assert_eq!((logits.dtype(), logits.shape()), (DType::F32, &[43, VOCABULARY][..]));

    let best_letter = |row: &[f32]| (0..26).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap() as u8;
    let best = logits.as_slice::<f32>().unwrap().chunks(VOCABULARY).skip(3).map(best_letter);
    assert_eq!(reply.text, best.map(|id| char::from(b'a' + id)).collect::<String>());
    assert_eq!((reply.finish_reason, reply.usage.prompt_tokens), (FinishReason::Length, 4));
}

#[test]
fn a_chat_has_one_start_token_and_reuses_its_earlier_turns() {
    let generator = load();
    let mut messages = vec![Message::user("hi")];
    let first = generator.chat(&messages, &letters(10)).unwrap();
    assert_eq!(first.token_ids, generator.generate([START, 20, 7, 8, END, 0], &letters(10)).unwrap().token_ids);

    messages.extend([Message::assistant(&first.text), Message::user("more")]);
    let second = generator.chat(&messages, &letters(10)).unwrap();
    assert_eq!(second.usage.cached_tokens, 6 + 9);
    assert_eq!(second.text, load().chat(&messages, &letters(10)).unwrap().text);

    let unopened = letters(1).chat(ChatOptions::default().add_generation_prompt(false));
    assert_eq!(generator.chat(&messages[..1], &unopened).unwrap().usage.prompt_tokens, 5);
    assert_fails(generator.generate("hi", &unopened), ErrorKind::InvalidArgument, "apply to messages");
}

#[test]
fn a_stream_adds_up_to_the_completion_and_hides_the_stop_string() {
    let generator = load();
    let options = letters(30).temperature(2.0).seed(1);
    let whole = generator.generate("abc", &options).unwrap().text;
    let stop = &whole[12..16];
    let unfinished_stop = format!("{}!", &whole[27..]);
    let cases = [(stop, &whole[..12], 16, FinishReason::Stop), (&unfinished_stop, &whole, 30, FinishReason::Length)];
    for (stop, text, tokens, reason) in cases {
        let stream = generator.stream("abc", &options.clone().stop([stop])).unwrap();
        let chunks: Vec<_> = stream.map(Result::unwrap).collect();
        let completion = chunks.last().unwrap().completion.clone().unwrap();
        assert_eq!(chunks.iter().map(|chunk| chunk.text.as_str()).collect::<String>(), text);
        assert_eq!(chunks.iter().flat_map(|chunk| chunk.token_ids.clone()).collect::<Vec<_>>(), completion.token_ids);
        assert_eq!((completion.text.as_str(), chunks.len(), completion.finish_reason), (text, tokens, reason));
    }
}

#[test]
fn padding_ids_are_read_but_never_written() {
    let last = VOCABULARY as u32 - 1;
    let options = GenerateOptions::default().max_tokens(8).ignore_eos(true).logit_bias([(last, 100.0)]);
    assert!(load().generate([last], &options).unwrap().token_ids.iter().all(|&id| id <= END));
}

#[test]
fn the_generation_config_gives_the_defaults() {
    let folder = tiny::folder();
    let config = json!({"do_sample": true, "temperature": 3.0, "top_k": 5, "max_new_tokens": 12});
    tiny::write_json(folder.path(), "generation_config.json", &config);
    let configured = Generator::load(folder.path(), &tiny::settings()).unwrap();
    let tokens = |generator: &Generator, options: GenerateOptions| {
        generator.generate("abc", &options.seed(7).ignore_eos(true)).unwrap().token_ids
    };
    let plain = GenerateOptions::default;
    assert_eq!(tokens(&configured, plain()), tokens(&load(), plain().temperature(3.0).top_k(5).max_tokens(12)));
    assert_eq!(tokens(&configured, plain().temperature(0.0).max_tokens(20)), tokens(&load(), plain().max_tokens(20)));
    assert_eq!(tokens(&configured, plain().min_tokens(15)).len(), 15);
    assert_eq!(tokens(&load(), plain()).len(), CONTEXT - 4);
}

#[test]
fn a_model_without_a_tokenizer_works_on_token_ids() {
    let folder = tiny::folder();
    fs::remove_file(folder.path().join("tokenizer.json")).unwrap();
    let generator = Generator::load(folder.path(), &tiny::settings()).unwrap();
    let reply = generator.generate([1, 2], &letters(5)).unwrap();
    assert_eq!((reply.text.as_str(), reply.token_ids.len()), ("", 5));
    assert_fails(generator.generate("abc", &letters(5)), ErrorKind::NotFound, "tokenizer.json");
    assert_fails(generator.tokenizer(), ErrorKind::NotFound, "tokenizer.json");

    fs::write(folder.path().join("tokenizer.json"), "{").unwrap();
    assert_fails(Generator::load(folder.path(), &tiny::settings()), ErrorKind::Malformed, "tokenizer.json");
}

#[test]
fn a_tokenizer_needs_no_weights() {
    let folder = tiny::folder();
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    let tokenizer = Tokenizer::load(folder.path()).unwrap();
    assert_eq!(tokenizer.encode("cab", &EncodeOptions::default()).unwrap(), [START, 2, 0, 1]);
    assert_eq!(tokenizer.decode(&[START, 2, 0, 1], true).unwrap(), "cab");
}

#[test]
fn what_is_not_a_model_is_refused() {
    let folder = tiny::folder();
    let open = |model: Model| Generator::load(model, &tiny::settings());
    assert_fails(open(folder.path().join("absent").into()), ErrorKind::NotFound, "absent");
    assert_fails(open("".into()), ErrorKind::NotFound, "no file or folder");
    assert_fails(open(folder.path().join("model.safetensors").into()), ErrorKind::InvalidArgument, "give the folder");
    assert_fails(open(Model::from(folder.path()).revision("v1")), ErrorKind::InvalidArgument, "revision is \"v1\"");
}

#[test]
fn loading_reports_progress_and_can_be_aborted() {
    let folder = tiny::folder();
    let settings = tiny::settings().weights(Weights::Q8_0).threads(2).context(50);
    let reports = RefCell::new(Vec::new());
    let record = |progress: Progress| {
        reports.borrow_mut().push((progress.stage, progress.done, progress.total));
        Ok(())
    };
    let info = Generator::load_with_progress(folder.path(), &settings, &record).unwrap().info();
    assert_eq!((info.architecture, info.weights.as_str(), info.threads, info.context), ("llama", "q8_0", 2, 50));
    let reports = reports.into_inner();
    let total = reports[0].2;
    assert!(total > 0 && reports.is_sorted_by_key(|&(_, done, _)| done));
    assert_eq!(reports.last(), Some(&(Stage::Load, total, total)));

    let aborted =
        Generator::load_with_progress(folder.path(), &settings, &|_| Err(Error::new(ErrorKind::Aborted, "no")));
    assert_fails(aborted, ErrorKind::Aborted, "no");
}

#[test]
fn scoring_refuses_the_options_that_it_cannot_honour() {
    let generator = Generator::load(tiny::folder().path(), &tiny::settings()).unwrap();
    let score = |options: GenerateOptions| generator.score("ab", ["cd"], &options);
    assert_eq!(score(GenerateOptions::default()).unwrap().len(), 1);
    assert_fails(score(GenerateOptions::default().temperature(2.0)), ErrorKind::InvalidArgument, "chooses no tokens");
    assert_fails(score(GenerateOptions::default().truncate(true)), ErrorKind::InvalidArgument, "encoder-decoder");
}

#[test]
fn reading_a_file_into_memory_can_be_aborted_before_anything_is_packed() {
    let stop = |progress: Progress| Err(Error::new(ErrorKind::Aborted, format!("at {} bytes in all", progress.total)));
    let aborted = Generator::load_with_progress(tiny::folder().path(), &tiny::settings().mmap(false), &stop);
    assert_fails(aborted, ErrorKind::Aborted, "at 0 bytes in all");
}

#[test]
fn an_interrupt_at_any_point_leaves_the_generator_usable() {
    let generator = Generator::load(tiny::folder().path(), &tiny::settings().prefill_chunk(4)).unwrap();
    let expected = generator.generate("abcdefghij", &letters(3).logprobs(0)).unwrap().logprobs;
    let interrupted_after = |polls| {
        let polled = AtomicUsize::new(0);
        generator.with_interrupt(move || match polled.fetch_add(1, Ordering::Relaxed) < polls {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Aborted, "interrupted")),
        })
    };
    assert_fails(interrupted_after(0).logits(&[1, 2]), ErrorKind::Aborted, "interrupted");
    for polls in 0..6 {
        let prompts = ["abcdezyxwv"; 5];
        assert_fails(interrupted_after(polls).generate_batch(prompts, &letters(3)), ErrorKind::Aborted, "interrupted");
        assert_fails(
            interrupted_after(5 + polls).generate_batch(prompts, &letters(3)),
            ErrorKind::Aborted,
            "interrupted",
        );
        assert_eq!(generator.generate("abcdefghij", &letters(3).logprobs(0)).unwrap().logprobs, expected);
    }
}

#[test]
fn threads_and_interleaved_streams_get_what_they_would_alone() {
    let generator = load();
    let prompts = ["abc", "abcdefghijklmnopqrstuvwxyzabcdefghijklm", "zz"];
    let options = letters(40).temperature(1.0).seed(5).logprobs(2);
    let alone = prompts.map(|prompt| load().generate(prompt, &options).unwrap().logprobs);

    let mut streams = prompts.map(|prompt| generator.stream(prompt, &options).unwrap());
    for _ in 0..20 {
        streams.iter_mut().for_each(|stream| drop(stream.next().unwrap().unwrap()));
    }
    let threaded = thread::scope(|scope| {
        let (generator, options) = (&generator, &options);
        let threads = prompts.map(|prompt| scope.spawn(move || generator.generate(prompt, options)));
        threads.map(|thread| thread.join().unwrap().unwrap().logprobs)
    });
    assert_eq!(threaded, alone);
    assert_eq!(streams.map(|stream| stream.finish().unwrap().logprobs), alone);
}

#[test]
fn a_session_continues_forks_and_rewinds_without_running_its_tokens_again() {
    let (generator, fresh) = (load(), load());
    let session = generator.session();
    session.prefill("abc").and_then(|()| session.prefill("de")).unwrap();
    let (fork, reply) = (session.fork(), session.decode(&letters(4)).unwrap());
    assert_eq!((&reply.text, reply.usage.cached_tokens), (&fresh.generate("abcde", &letters(4)).unwrap().text, 5));
    assert_eq!((session.position(), fork.position()), (10, 6));

    session.rewind(3).and_then(|()| session.prefill("z")).unwrap();
    assert_eq!(session.decode(&letters(4)).unwrap().text, fresh.generate("abz", &letters(4)).unwrap().text);
    assert_eq!(fork.decode(&letters(4)).unwrap().text, reply.text);
    assert_fails(fork.rewind(11), ErrorKind::InvalidArgument, "position is 11, but the session holds only 10");
    drop((session, fork));
    assert_eq!(generator.stats().unwrap().used_pages, 0);
}

#[test]
fn closing_ends_clones_and_streams() {
    let generator = load();
    let mut stream = generator.stream("abc", &letters(5)).unwrap();
    stream.next().unwrap().unwrap();
    generator.clone().close();
    generator.close();
    assert_fails(stream.next().unwrap(), ErrorKind::Aborted, "closed");
    assert_fails(generator.generate("abc", &letters(5)), ErrorKind::Aborted, "closed");
    assert_fails(generator.logits(&[1]), ErrorKind::Aborted, "closed");
    assert_fails(generator.tokenizer(), ErrorKind::Aborted, "closed");
}
