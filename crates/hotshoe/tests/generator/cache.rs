//! The weight cache, where Rust can steer a load from within. The rest is in `tests/test_cache*.py`.

use std::{cell::Cell, fs};

use hotshoe::{CacheFolder, Error, ErrorKind, Generator, Progress, Resolve, Result, Settings};

use crate::tiny;

fn logits(generator: &Generator) -> Vec<u8> {
    generator.logits(&[1, 2, 3]).unwrap().bytes().unwrap().into()
}

#[test]
fn a_load_uses_the_entry_that_resolving_names() {
    let (model, cache) = (tiny::folder(), tempfile::tempdir().unwrap());
    let settings = Settings::default().cache_dir(cache.path());
    let options = settings.resolve(model.path()).unwrap();
    assert!(options.to_string().contains(&format!("\ncache_key: {}\n", options.weight_cache.key().as_ref().unwrap())));

    let expected = logits(&Generator::load(model.path(), &tiny::settings()).unwrap());
    for outcome in ["built", "hit"] {
        let generator = Generator::load(model.path(), &settings).unwrap();
        assert_eq!((generator.info().cache, &generator.info().cache_path), (outcome, &options.weight_cache.path()));
        assert_eq!(logits(&generator), expected);
    }
    let removed = CacheFolder::new(Some(cache.path())).unwrap().clear().unwrap();
    assert_eq!(Vec::from_iter(removed.into_iter().map(|entry| Some(entry.path))), [options.weight_cache.path()]);
}

#[test]
fn an_interrupt_at_any_point_of_the_write_leaves_nothing() {
    let (model, cache, file) = (tiny::folder(), tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
    let in_folder = Settings::default().cache_dir(cache.path());
    for settings in [in_folder.clone(), in_folder.weight_cache_file(file.try_clone().unwrap())] {
        let interrupted = (0..).take_while(|&allowed| {
            let reports = Cell::new(0);
            let stop = |progress: Progress| -> Result<()> {
                // Once all is done the entry may be whole, and is then kept.
                let is_due = progress.done < progress.total && reports.replace(reports.get() + 1) == allowed;
                if is_due { Err(Error::new(ErrorKind::Aborted, "enough")) } else { Ok(()) }
            };
            let before = fs::read_dir(cache.path()).unwrap().count();
            let Err(error) = Generator::load_with_progress(model.path(), &settings, &stop) else { return false };
            assert_eq!(error.kind(), ErrorKind::Aborted);
            assert_eq!((fs::read_dir(cache.path()).unwrap().count(), file.metadata().unwrap().len()), (before, 0));
            true
        });
        assert!(interrupted.count() > 20);
        assert_eq!(Generator::load(model.path(), &settings).unwrap().info().cache, "hit");
    }
}
