//! Checks a call's tensors against a function's signature, and prints signatures.

use std::fmt;

use hotshoe_tensor::{DType, Result, Tensor, TensorViewMut, ensure};

use crate::{Axis, Signature, TensorSpec};

impl Signature {
    /// Fails, naming the culprit, unless the count, dtypes, ranks and fixed sizes are the arguments'.
    #[doc(hidden)]
    pub fn check_arguments<'a>(&self, given: impl ExactSizeIterator<Item = (DType, &'a [usize])>) -> Result<()> {
        check("argument", &self.arguments, given)
    }

    /// Fills the room that a caller has given with what was `computed`, if all of it fits.
    #[doc(hidden)]
    pub fn copy_results(&self, computed: &[Tensor], results: &mut [TensorViewMut]) -> Result<()> {
        for ((spec, given), computed) in self.results.iter().zip(&*results).zip(computed) {
            spec.check_room(given, computed.dtype(), computed.shape())?;
        }
        results.iter_mut().zip(computed).try_for_each(|(given, computed)| computed.read_bytes(0, given.bytes_mut()))
    }

    /// The same check for the results.
    #[doc(hidden)]
    pub fn check_results<'a>(&self, given: impl ExactSizeIterator<Item = (DType, &'a [usize])>) -> Result<()> {
        check("result", &self.results, given)
    }
}

fn check<'a>(
    role: &str,
    specs: &[TensorSpec],
    given: impl ExactSizeIterator<Item = (DType, &'a [usize])>,
) -> Result<()> {
    ensure!(
        given.len() == specs.len(),
        InvalidArgument,
        "got {} {role}{}, but the function has {}: ({})",
        given.len(),
        if given.len() == 1 { "" } else { "s" },
        specs.len(),
        list(specs)
    );
    for (spec, (dtype, shape)) in specs.iter().zip(given) {
        let (name, wanted) = (&spec.name, Type(spec));
        ensure!(
            spec.admits(dtype, shape),
            InvalidArgument,
            "{role} `{name}` is {dtype}{shape:?}, but must be {wanted}"
        );
    }
    Ok(())
}

impl TensorSpec {
    /// Fails unless `given` is exactly the room for this result, which has turned out to be of `dtype` and `shape`.
    #[doc(hidden)]
    pub fn check_room(&self, given: &TensorViewMut, dtype: DType, shape: &[usize]) -> Result<()> {
        ensure!(
            (given.dtype(), given.shape()) == (dtype, shape),
            InvalidArgument,
            "result `{}` is {}{:?}, but for these arguments it must be {dtype}{shape:?}",
            self.name,
            given.dtype(),
            given.shape()
        );
        Ok(())
    }

    /// Real exports reuse an axis's name for sizes that differ, so names are not compared.
    fn admits(&self, dtype: DType, shape: &[usize]) -> bool {
        let fits = |(axis, &size): (&Axis, &usize)| !matches!(axis, Axis::Fixed(wanted) if *wanted != size);
        dtype == self.dtype
            && self.shape.as_ref().is_none_or(|axes| axes.len() == shape.len() && axes.iter().zip(shape).all(fits))
    }
}

fn list(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// Prints a spec without its name.
struct Type<'a>(&'a TensorSpec);

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.0.dtype, self.0.shape.as_deref().map_or_else(|| "...".into(), list))
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, Type(self))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}) -> ({})", list(&self.arguments), list(&self.results))
    }
}
