//! Saving an index in any format.

use std::path::Path;

use hotshoe_tensor::{Error, Result, bail, ensure};

use crate::{
    Access, Format, ParameterIndex,
    write::{
        Meter, gguf, irpa, numpy, safetensors,
        shards::{ShardSet, is_index_path},
    },
};

/// An exbibyte. Below it no offset can overflow, even with padding and widening.
const MAX_TOTAL_BYTES: u128 = 1 << 60;

/// How [`ParameterIndex::save`] writes.
#[derive(Clone, Copy, Default)]
pub struct SaveOptions<'a> {
    /// By default, the one that the path's extension names.
    pub format: Option<Format>,
    /// Spreads safetensors over shards with at most this many bytes of data, but for a larger entry.
    pub max_shard_size: Option<u64>,
    /// Is told the bytes done and their total every few megabytes. Its error ends the save.
    pub progress: Option<&'a dyn Fn(u64, u64) -> Result<()>>,
}

impl ParameterIndex {
    /// Writes every entry to `path`, one at a time. A path that ends in `.safetensors.index.json` gets shards beside it.
    ///
    /// An old file is replaced only when the new one is complete, so it may be loaded, even by this index.
    pub fn save(&self, path: &Path, options: &SaveOptions) -> Result<()> {
        let blame = |error: Error| error.within(path.display());
        let format = choose_format(path, options).map_err(blame)?;
        self.check_readable().map_err(blame)?;
        let total = self.stored_len(format).map_err(blame)?;
        let start = || Meter::start(total, options.progress);
        let layout = match format {
            Format::Safetensors if options.max_shard_size.is_some() || is_index_path(path) => {
                return ShardSet::of(self, path, options.max_shard_size).map_err(blame)?.write(&start()?);
            }
            Format::Npz => return numpy::Archive::of(self).map_err(blame)?.write_aside(path, &start()?)?.commit(),
            Format::Safetensors => safetensors::layout(self.iter(), self.metadata()),
            Format::Gguf => gguf::layout(self),
            Format::Irpa => irpa::layout(self),
            Format::Npy => match self.iter().next() {
                Some((key, entry)) if self.len() == 1 => numpy::array_layout(key, entry),
                _ => bail!(InvalidArgument, "{}: npy holds one array, not {}; save as npz", path.display(), self.len()),
            },
        };
        layout.map_err(blame)?.write_aside(path, &start()?)?.commit()
    }

    fn check_readable(&self) -> Result<()> {
        self.iter().try_for_each(|(key, entry)| entry.check_span(0, 0, Access::READ).map_err(crate::index::blame(key)))
    }

    /// The bytes of the entries whose data the file will hold.
    fn stored_len(&self, format: Format) -> Result<u64> {
        let stored = self.iter().filter(|(_, entry)| format != Format::Irpa || entry.splat_pattern().is_none());
        let total: u128 = stored.map(|(_, entry)| entry.length() as u128).sum();
        ensure!(total <= MAX_TOTAL_BYTES, InvalidArgument, "the entries have {total} bytes, too many for any file");
        Ok(total as u64)
    }
}

fn choose_format(path: &Path, options: &SaveOptions) -> Result<Format> {
    let by_name = if is_index_path(path) { Some(Format::Safetensors) } else { Format::from_extension(path) };
    let Some(format) = options.format.or(by_name) else {
        bail!(
            InvalidArgument,
            "the name must end in .safetensors, .gguf, .irpa, .npz or .npy, unless a format is given"
        )
    };
    ensure!(
        format == Format::Safetensors || options.max_shard_size.is_none(),
        InvalidArgument,
        "max_shard_size applies only to safetensors, not to {format}"
    );
    Ok(format)
}
