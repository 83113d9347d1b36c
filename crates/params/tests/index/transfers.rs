//! Gather and scatter against a loop over the spans.

use std::fs;

use hotshoe_params::{Access, Entry, FileHandle, Span};
use hotshoe_tensor::Tensor;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use crate::{NEVER, pattern, provider};

const LEN: usize = 64;

fn buffer(bytes: &[u8]) -> (Tensor, Entry) {
    let tensor = Tensor::from_vec(bytes.to_vec(), &[bytes.len()]).unwrap();
    (tensor.clone(), Entry::from_buffer(&tensor, Access::READ_WRITE).unwrap())
}

/// They may overlap anywhere. The key is "0" or "1".
fn spans() -> impl Strategy<Value = Vec<Span>> {
    vec((0u8..2, 0..LEN - 16, 0..LEN - 16, 0usize..=16), 0..6).prop_map(|spans| {
        spans.into_iter().map(|(key, from, to, length)| Span::new(key.to_string(), from, to, length)).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn scatter_then_gather(writes in spans(), reads in spans(), source in vec(any::<u8>(), LEN)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, pattern(LEN)).unwrap();
        let in_file = Entry::from_file_handle(&FileHandle::open(file.path(), Access::READ_WRITE).unwrap(), LEN, 0);
        let provider = provider([("0", buffer(&pattern(LEN)).1), ("1", in_file.unwrap())], 4);

        let (mut model, mut expected, mut found) = ([pattern(LEN), pattern(LEN)], [0; LEN], [0; LEN]);
        for &Span { ref key, parameter_offset, buffer_offset, length, .. } in &writes {
            let parameter = &mut model[usize::from(key == "1")];
            parameter[parameter_offset..][..length].copy_from_slice(&source[buffer_offset..][..length]);
        }
        for &Span { ref key, parameter_offset, buffer_offset, length, .. } in &reads {
            let parameter = &model[usize::from(key == "1")];
            expected[buffer_offset..][..length].copy_from_slice(&parameter[parameter_offset..][..length]);
        }
        // SAFETY: nothing else uses the parameters.
        unsafe { provider.scatter(&source, &writes, NEVER) }.unwrap();
        provider.gather(&reads, &mut found, NEVER).unwrap();
        prop_assert_eq!(found, expected);
        prop_assert_eq!(&fs::read(&file).unwrap(), &model[1]);
    }

    #[test]
    fn a_buffer_that_is_the_parameter_is_read_before_it_is_written(spans in spans(), is_gather: bool) {
        let (before, (tensor, entry)) = (pattern(LEN), buffer(&pattern(LEN)));
        let (provider, mut expected) = (provider([("0", entry.clone()), ("1", entry)], 4), before.clone());
        for span in &spans {
            let (from, to) = (span.parameter_offset, span.buffer_offset);
            let (from, to) = if is_gather { (from, to) } else { (to, from) };
            expected[to..][..span.length].copy_from_slice(&before[from..][..span.length]);
        }
        // SAFETY: nothing else uses the tensor.
        unsafe {
            match is_gather {
                true => provider.gather_into(&spans, &tensor, NEVER),
                false => provider.scatter_from(&tensor, &spans, NEVER),
            }
        }.unwrap();
        prop_assert_eq!(tensor.bytes().unwrap(), expected);
    }
}
