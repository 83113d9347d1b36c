//! What saving does to the folder, and to what a format cannot hold.

use std::{cell::RefCell, fs, path::Path};

use hotshoe_params::{Entry, Format, MetadataValue, ParameterIndex, SaveOptions};
use hotshoe_tensor::{
    DType,
    ErrorKind::{Aborted, InvalidArgument, Io, NotFound, Unsupported},
    Result, error,
};

use crate::{
    Folder, assert_fails,
    round_trip::{contents, index_of, open, round_trip, saved, tensor},
};

const NAMES: [&str; 5] = ["m.gguf", "m.safetensors", "m.irpa", "m.npz", "m.npy"];
const INDEX: &str = "m.safetensors.index.json";

fn one(seed: u8) -> ParameterIndex {
    index_of([("m", tensor(DType::F32, &[2, 3], seed))])
}

/// Entries of 8, 8, 40 and 8 bytes.
fn four(seed: u8) -> ParameterIndex {
    index_of([("a", 2), ("b", 2), ("c", 10), ("d", 2)].map(|(key, len)| (key, tensor(DType::F32, &[len], seed))))
}

fn save(index: &ParameterIndex, path: &Path, max_shard_size: Option<u64>) -> Result<()> {
    index.save(path, &SaveOptions { max_shard_size, ..SaveOptions::default() })
}

fn listing(folder: &Folder) -> Vec<String> {
    let names = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[test]
fn saving_over_a_mapped_file_keeps_its_tensors() {
    for name in NAMES {
        let folder = Folder::new();
        let path = folder.path().join(name);
        save(&one(1), &path, None).unwrap();
        let mapped = open(&path).unwrap();
        save(&mapped, &path, None).unwrap();
        assert_eq!(contents(&open(&path).unwrap()), contents(&one(1)));
        save(&one(2), &path, None).unwrap();
        assert_eq!((contents(&mapped), contents(&open(&path).unwrap())), (contents(&one(1)), contents(&one(2))));
        assert_eq!(listing(&folder), [name]);
    }
}

#[test]
fn a_failure_leaves_the_old_file_and_nothing_else() {
    let broken = index_of([("m", Entry::computed(DType::F32, &[1], || Err(error!(Io, "no data"))).unwrap())]);
    let stop = |done, _| if done > 0 { Err(error!(Aborted, "stop")) } else { Ok(()) };
    for name in NAMES {
        let folder = Folder::new();
        let path = folder.write(name, "old");
        assert_fails(save(&broken, &path, None), Io, &["\"m\"", "no data"]);
        assert_fails(one(1).save(&path, &SaveOptions { progress: Some(&stop), ..Default::default() }), Aborted, &[]);
        assert_eq!((listing(&folder), fs::read(path).unwrap()), (vec![name.into()], b"old".into()));
    }
}

#[test]
fn progress_runs_from_nothing_to_the_total_in_small_steps() {
    let (len, folder, reports) = (9 << 20, Folder::new(), RefCell::new(Vec::new()));
    let index = index_of([("z", Entry::splat(&[1, 2, 3], len as usize).unwrap())]);
    let record = |done, total| {
        reports.borrow_mut().push((done, total));
        Ok(())
    };
    index.save(&folder.path().join("m.gguf"), &SaveOptions { progress: Some(&record), ..Default::default() }).unwrap();
    assert_eq!(reports.take(), [0, 4 << 20, 8 << 20, len].map(|done| (done, len)));
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_kept() {
    use std::os::unix::{fs::PermissionsExt, fs::symlink, net::UnixListener};
    let folder = Folder::new();
    let [link, target, socket] = ["link.npz", "target.npz", "socket.npz"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    symlink("target.npz", &link).unwrap();
    save(&one(1), &link, None).unwrap();
    assert_eq!(mode(&target), mode(&folder.write("plain", "")));
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    save(&one(2), &link, None).unwrap();
    assert!(link.is_symlink());
    assert_eq!((mode(&target), contents(&open(&target).unwrap())), (0o640, contents(&one(2))));

    let _listener = UnixListener::bind(&socket).unwrap();
    assert_fails(save(&one(1), &socket, None), InvalidArgument, &["socket.npz", "regular file"]);
}

#[test]
fn a_wrong_path_or_option_is_refused() {
    let folder = Folder::new();
    fs::create_dir(folder.path().join("folder.gguf")).unwrap();
    for (name, max_shard_size, kind, phrase) in [
        ("m.bin", None, InvalidArgument, ".safetensors, .gguf"),
        ("folder.gguf", None, InvalidArgument, "a folder"),
        ("absent/m.gguf", None, NotFound, "absent/m.gguf"),
        ("m.gguf", Some(8), InvalidArgument, "only to safetensors"),
        ("m.safetensors", Some(0), InvalidArgument, "at least 1"),
        ("m.npy", None, InvalidArgument, "one array, not 4"),
    ] {
        assert_fails(save(&four(1), &folder.path().join(name), max_shard_size), kind, &[name, phrase]);
    }
    assert_eq!(listing(&folder), ["folder.gguf"]);
    let path = folder.path().join("m.bin");
    four(1).save(&path, &SaveOptions { format: Some(Format::Irpa), ..Default::default() }).unwrap();
    assert_eq!(contents(&open(&path).unwrap()), contents(&four(1)));
}

#[test]
fn what_a_format_cannot_hold_is_named_with_the_way_out() {
    let (long_name, floats) = ("n".repeat(64), tensor(DType::F32, &[1], 0));
    for (name, key, entry, phrases) in [
        ("m.safetensors", "w", tensor(DType::Q4_0, &[32], 0), ["q4_0", "float32"]),
        ("m.npz", "w", tensor(DType::Q8K, &[256], 0), ["q8_k", "GGUF or IRPA"]),
        ("m.gguf", "w", tensor(DType::U8, &[1], 0), ["uint8", "safetensors"]),
        ("m.gguf", "w", tensor(DType::F32, &[1; 5], 0), ["5 axes", "reshape"]),
        ("m.gguf", &long_name, floats.clone(), ["64 bytes", "shorten"]),
        ("m.safetensors", "__metadata__", floats.clone(), ["keeps this name", "rename"]),
        ("m.npz", "a\0b", floats, ["NUL", "rename"]),
    ] {
        let place = format!("{name}: tensor {key:?}");
        assert_fails(saved(&index_of([(key, entry)]), name), Unsupported, &[&place, phrases[0], phrases[1]]);
    }
}

#[test]
fn bare_bytes_and_splats_become_vectors() {
    let index = index_of([("m", Entry::splat(&[1, 2], 4).unwrap())]);
    for (name, dtype) in [("m.gguf", "int8"), ("m.safetensors", "uint8"), ("m.npz", "uint8"), ("m.npy", "uint8")] {
        let wanted = ("m".into(), Some(dtype.into()), Some(vec![4]), vec![1, 2, 1, 2]);
        assert_eq!(contents(&round_trip(&index, name)), [wanted]);
    }
}

#[test]
fn metadata_is_text_in_safetensors_and_never_tells_of_an_old_split() {
    let mut index = one(1);
    let metadata = index.metadata_mut();
    metadata.insert("split.count", 3u16);
    metadata.insert("general.alignment", 64u64);
    metadata.insert("name", "a \"b\"");
    metadata.insert("tokens", vec![String::from("\"")]);
    metadata.insert("scores", vec![1e-5f32, f32::NEG_INFINITY, f32::NAN]);
    let text = round_trip(&index, "m.safetensors");
    let found: Vec<_> = text.metadata().iter().map(|(key, _)| text.metadata().string(key).unwrap().unwrap()).collect();
    assert_eq!(found, ["64", "a \"b\"", r#"["\""]"#, "[1e-5,-Infinity,NaN]"]);
    for source in [&index, &text] {
        let gguf = round_trip(source, "m.gguf");
        assert_eq!(gguf.metadata().get("general.alignment"), Some(&MetadataValue::U32(64)));
        assert_eq!(gguf.metadata().get("split.count"), None);
    }
    index.metadata_mut().insert("general.alignment", 48u32);
    assert_fails(saved(&index, "m.gguf"), InvalidArgument, &["general.alignment", "48", "power of two"]);
    index.metadata_mut().insert("raw", Box::<[u8]>::from([0xff]));
    assert_fails(saved(&index, "m.safetensors"), Unsupported, &["raw", "not UTF-8"]);
}

#[test]
fn a_sharded_save_replaces_the_whole_set_and_nothing_else() {
    let folder = Folder::new();
    let (plain, index) = (folder.write("m.safetensors", "old"), folder.path().join(INDEX));
    let shards = |count: usize| (1..=count).map(move |number| format!("m-{number:05}-of-{count:05}.safetensors"));
    let bystander = "m-00009-of-00009.safetensors";
    folder.write(bystander, "");
    for (seed, path, max_size, count) in [(1, &plain, Some(16), 3), (2, &plain, Some(48), 2), (3, &index, None, 1)] {
        save(&four(seed), path, max_size).unwrap();
        assert_eq!(listing(&folder), shards(count).chain([bystander.into(), INDEX.into()]).collect::<Vec<_>>());
        assert_eq!(contents(&open(&index).unwrap()), contents(&four(seed)));
    }
    save(&open(&index).unwrap(), &plain, Some(64)).unwrap();
    assert_eq!(listing(&folder), [bystander, "m.safetensors"]);
    assert_eq!(contents(&open(&plain).unwrap()), contents(&four(3)));
}

#[test]
fn a_failed_sharded_save_leaves_no_mixture_that_loads() {
    let folder = Folder::new();
    let index = folder.path().join(INDEX);
    save(&four(1), &index, Some(16)).unwrap();
    let before = listing(&folder);
    let save_with = |progress: &dyn Fn(u64, u64) -> Result<()>| {
        four(2).save(&index, &SaveOptions { max_shard_size: Some(16), progress: Some(progress), format: None })
    };
    assert!(save_with(&|done, total| if done == total { Err(error!(Aborted, "stop")) } else { Ok(()) }).is_err());
    assert_eq!((listing(&folder), contents(&open(&index).unwrap())), (before.clone(), contents(&four(1))));

    // The second shard cannot be renamed into place, after the first has been.
    let second = folder.path().join(&before[1]);
    let obstruct = |done, total| {
        if done == total {
            fs::remove_file(&second).and_then(|()| fs::create_dir(&second)).unwrap();
        }
        Ok(())
    };
    assert!(save_with(&obstruct).is_err());
    assert_eq!(listing(&folder), before[..3]);
}
