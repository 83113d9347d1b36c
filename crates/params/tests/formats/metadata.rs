use hotshoe_params::{Metadata, MetadataValue};
use hotshoe_tensor::ErrorKind::Malformed;

use crate::assert_fails;

fn holding(value: impl Into<MetadataValue>) -> Metadata {
    let mut metadata = Metadata::new();
    metadata.insert("key", value);
    metadata
}

#[test]
fn numbers_are_taken_in_any_width_that_fits() {
    let widths: [MetadataValue; 8] =
        [7u8.into(), 7i8.into(), 7u16.into(), 7i16.into(), 7u32.into(), 7i32.into(), 7u64.into(), 7i64.into()];
    for metadata in widths.map(holding) {
        assert_eq!(metadata.integer::<usize>("key").unwrap(), Some(7));
        assert_eq!(metadata.float("key").unwrap(), Some(7.0));
    }
    assert_eq!(holding(0.5f32).float("key").unwrap(), Some(0.5));
    assert_eq!(holding(vec![1u8, 2]).integers("key").unwrap().unwrap(), [1, 2]);
    assert_eq!(holding(vec![-1i32]).floats("key").unwrap().unwrap(), [-1.0]);
    assert_eq!(holding(vec![0.5f64]).floats("key").unwrap().unwrap(), [0.5]);
    assert_eq!(holding(true).boolean("key").unwrap(), Some(true));
}

#[test]
fn an_absent_key_is_none_and_an_empty_array_has_every_type() {
    let metadata = holding(Vec::<bool>::new());
    assert_eq!(metadata.string("other").unwrap(), None);
    assert_eq!(metadata.strings("key").unwrap(), Some(&[][..]));
    assert_eq!(metadata.floats("key").unwrap(), Some(Vec::new()));
}

#[test]
fn a_wrong_type_names_the_key_and_both_sides() {
    assert_fails(holding(-1i32).integer::<u32>("key"), Malformed, &["key is the int32 -1", "fits u32"]);
    assert_fails(holding(2.0f32).integer::<u32>("key"), Malformed, &["the float32 2.0", "an integer"]);
    assert_fails(holding("1").float("key"), Malformed, &["the string \"1\"", "a number"]);
    assert_fails(holding(1u8).boolean("key"), Malformed, &["the uint8 1", "a bool"]);
    assert_fails(holding(vec![4u32; 3]).integer::<u32>("key"), Malformed, &["array of length 3 and type uint32"]);
    assert_fails(holding(vec![u64::MAX]).integers("key"), Malformed, &["fit i64"]);
    assert_fails(holding(vec![1f32]).strings("key"), Malformed, &["array of strings"]);
}
