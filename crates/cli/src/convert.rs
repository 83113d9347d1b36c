//! `hotshoe convert`.

use std::{
    ffi::c_int,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use clap::Args;
use hotshoe::{ConvertOptions, Error, ErrorKind, Format, Model, Result, Weights};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{
    ProgressDisplay,
    flags::choice,
    output::{Outcome, remark},
    table::printable,
};

#[derive(Args)]
pub struct Convert {
    /// A weight file, a shard index, a Hugging Face folder or a hub id
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write. Its extension names the format; a model's folder becomes a whole GGUF model
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// Convert the matrices [default: as stored]
    #[arg(long, value_name = "TYPE", ignore_case = true, value_parser = choice(Weights::ALL, Weights::name))]
    weights: Option<Weights>,
    /// The format to write [default: from the extension]
    #[arg(long, ignore_case = true, value_parser = choice(Format::ALL, Format::name))]
    format: Option<Format>,
    /// Spread safetensors over files of this much data, such as 5GB or 512MiB
    #[arg(long, value_name = "SIZE", value_parser = byte_count)]
    max_shard_size: Option<u64>,
    /// The branch, tag or commit of a hub id
    #[arg(long)]
    revision: Option<String>,
}

impl Convert {
    pub fn run(self) -> Outcome {
        let signal = catch_signals()?;
        let (display, caught) = (Mutex::new(ProgressDisplay::default()), signal.clone());
        let mut options = ConvertOptions::default().progress(move |progress| {
            if let Ok(display) = display.lock() {
                display.show(progress);
            }
            match caught.load(Ordering::Relaxed) {
                0 => Ok(()),
                _ => Err(Error::new(ErrorKind::Aborted, "interrupted")),
            }
        });
        (options.weights, options.format, options.max_shard_size) = (self.weights, self.format, self.max_shard_size);

        let input = self.revision.iter().fold(Model::from(&self.input), Model::revision);
        let conversion = hotshoe::convert(input, &self.output, &options);
        // This clears the progress bar.
        drop(options);
        if let (Err(_), signal @ 1..) = (&conversion, signal.load(Ordering::Relaxed)) {
            // Ending by the signal stops a shell's loop too.
            signal_hook::low_level::emulate_default_handler(signal as c_int).ok();
        }
        for warning in conversion?.warnings {
            remark(format_args!("warning: {}", printable(&warning)));
        }
        Ok(())
    }
}

/// From here on, a signal to end only leaves its number, so that the unfinished file can be removed first.
fn catch_signals() -> Result<Arc<AtomicUsize>> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(signal, caught.clone(), signal as usize)
            .map_err(|error| Error::new(ErrorKind::Io, format!("cannot catch Ctrl-C: {error}")))?;
    }
    Ok(caught)
}

/// Reads `1000`, `1.5GB` or `512MiB`, in either case and with or without the `B`.
fn byte_count(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) =
        unit.strip_suffix('i').filter(|prefix| !prefix.is_empty()).map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    let bytes =
        bytes.filter(|&bytes| bytes >= 1.0).ok_or("it must be a size above 0, such as 5GB, 512MiB or 1000000")?;
    Ok(bytes.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let good =
            [("7", 7), ("7B", 7), ("2kb", 2000), ("1.5G", 1_500_000_000), ("512 MiB", 512 << 20), ("1Ti", 1 << 40)];
        for (text, bytes) in good {
            assert_eq!(byte_count(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "GB", "5XB", "1iB", "1e3", "inf", "5GBs"] {
            assert!(byte_count(text).is_err(), "{text}");
        }
    }
}
