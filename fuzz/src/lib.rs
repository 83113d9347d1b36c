//! What the fuzz targets share. Any input may be refused; a panic, an abort, a hang or an internal error is a fault.

#![cfg(feature = "targets")]

mod json;

use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, Instant},
};

use hotshoe::{
    Access, DType, Error, ErrorKind, FileHandle, Format, LoadOptions, ParameterIndex, Result, Settings, Tensor,
};
pub use json::mutate_json;

/// A splat or a graph may rightly ask for any size, so a target reads or supplies no more than this.
pub const SMALL: usize = 1 << 16;

/// The value, unless the input was refused in a proper way.
#[track_caller]
pub fn accepted<T>(result: Result<T>) -> Option<T> {
    if let Err(error) = &result {
        assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
    }
    result.ok()
}

/// Where `seeds.py` has written the models and the words.
fn prepared() -> PathBuf {
    env::var_os("HOTSHOE_FUZZ").expect("scripts/fuzz sets HOTSHOE_FUZZ").into()
}

/// The folder of one of the tiny models.
pub fn model(name: &str) -> PathBuf {
    prepared().join("models").join(name)
}

/// An empty folder, which is the same one at each call.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| tempfile::tempdir_in(prepared().join("scratch")).unwrap().keep());
    fs::remove_dir_all(&*FOLDER).and_then(|()| fs::create_dir(&*FOLDER)).unwrap();
    &FOLDER
}

/// One thread, no cache and little memory.
pub fn settings() -> Settings {
    Settings::default().cache_dir(":nocache").threads(1).memory_limit(64 << 20)
}

/// An interrupt that ends work which is long but can be aborted. What hangs in spite of it is a fault.
pub fn deadline() -> impl Fn() -> Result<()> + Send + Sync {
    let end = Instant::now() + Duration::from_millis(300);
    move || if Instant::now() < end { Ok(()) } else { Err(Error::new(ErrorKind::Aborted, "time is up")) }
}

/// An input's first line, which says what the rest is for, and that rest.
pub fn heading(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = input.iter().position(|&byte| byte == b'\n')?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}

/// Opens `bytes` as a weight file, and reads all that it holds. Tells whether it opened.
pub fn read_weights(bytes: &[u8], format: Format) -> bool {
    let memory = Tensor::from_vec(bytes.to_vec(), &[bytes.len()]).unwrap();
    let (index, file) = (ParameterIndex::new(), FileHandle::wrap_memory(&memory, Access::READ).unwrap());
    let is_open = accepted(index.load_from_file_handle(&file, &LoadOptions::default().format(format))).is_some();
    for (key, entry) in index.items().into_iter().filter(|(_, entry)| entry.length() <= SMALL) {
        let Some(tensor) = accepted(index.tensor(&key)) else { continue };
        assert!(entry.shape().is_none_or(|shape| shape == tensor.shape()));
        accepted(tensor.to(DType::F32));
        drop(tensor.to_string());
    }
    is_open
}
