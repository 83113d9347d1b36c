//! `hotshoe call`.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use clap::Args;
use hotshoe::{Error, Result, Tensor, TensorSpec, save_npy};
use serde_json::{Value, json};

use crate::{
    function::{FunctionFlags, takes},
    invalid,
    output::{Outcome, write, write_line},
    table::{Align, printable, table},
};

/// Leaves room for a number and the extension within the 255 bytes that a file's name may have.
const MAX_STEM_BYTES: usize = 200;

#[derive(Args)]
pub struct Call {
    #[command(flatten)]
    function: FunctionFlags,
    /// The folder to write each result to, as NAME.npy [default: print the results]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Print each result's name, dtype, shape and path as JSON
    #[arg(long, requires = "output")]
    json: bool,
}

impl Call {
    pub fn run(self) -> Outcome {
        let callee = self.function.open()?;
        let (function, signature) = (&callee.function, callee.function.signature());
        let required = |(spec, input): (&TensorSpec, Option<Tensor>)| {
            input.ok_or_else(|| {
                invalid(format!("there is no --input {}=FILE: {}", printable(&spec.name), takes(function)))
            })
        };
        let inputs = signature.arguments.iter().zip(self.function.inputs(function)?);
        let arguments = inputs.map(required).collect::<Result<Vec<_>>>()?;
        let results = callee.register()?.call_tensors(function, &arguments, &|| Ok(()))?;

        let names = signature.results.iter().map(|spec| spec.name.as_str());
        let Some(folder) = &self.output else {
            return names
                .zip(&results)
                .try_for_each(|(name, result)| write_line(format_args!("{}:\n{result}", printable(name))));
        };
        fs::create_dir_all(folder).map_err(|error| Error::io(folder, error))?;
        let saved: Vec<_> = names.clone().zip(&results).zip(paths(folder, names)).collect();
        saved.iter().try_for_each(|((_, result), path)| save_npy(path, result))?;
        if self.json {
            return write_line(Value::from_iter(saved.iter().map(|((name, result), path)| {
                json!({"name": name, "dtype": result.dtype().name(), "shape": result.shape(), "path": path.to_string_lossy()})
            })));
        }
        let rows = saved.iter().map(|((name, result), path)| {
            [name.to_string(), result.dtype().to_string(), format!("{:?}", result.shape()), path.display().to_string()]
        });
        write(table(["result", "dtype", "shape", "file"].map(|heading| (heading, Align::Left)), rows))
    }
}

/// A file of its own within `folder` for each name, even where case does not count. The model chose the names.
fn paths<'a>(folder: &Path, names: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
    let mut taken = HashSet::new();
    let path = |name| {
        let stem = safe_stem(name);
        let (mut unique, mut number) = (stem.clone(), 1);
        while !taken.insert(unique.to_lowercase()) {
            number += 1;
            unique = format!("{stem}_{number}");
        }
        folder.join(unique + ".npy")
    };
    names.map(path).collect()
}

fn safe_stem(name: &str) -> String {
    let is_safe = |place, letter: char| letter.is_alphanumeric() || place > 0 && matches!(letter, '.' | '-');
    let mut stem: String =
        name.char_indices().map(|(place, letter)| if is_safe(place, letter) { letter } else { '_' }).collect();
    stem.truncate(stem.floor_char_boundary(MAX_STEM_BYTES));
    // Windows takes these for devices, whatever follows the dot.
    let first = stem.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let is_device = matches!(
        first.as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
    );
    if stem.is_empty() || cfg!(windows) && is_device { format!("_{stem}") } else { stem }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_result_gets_a_plain_file_name_of_its_own() {
        let long = "é".repeat(300);
        let cases = [
            ("present.0.key", "present.0.key"),
            ("/layer/Add:0", "_layer_Add_0"),
            ("../up", "_._up"),
            ("a/b", "a_b"),
            ("A_b", "A_b_2"),
            ("a_b_2", "a_b_2_2"),
            ("", "_"),
            (&long, &long[..MAX_STEM_BYTES]),
        ];
        let wanted = cases.map(|(_, stem)| Path::new("out").join(format!("{stem}.npy")));
        assert_eq!(paths(Path::new("out"), cases.iter().map(|case| case.0)), wanted);
    }
}
