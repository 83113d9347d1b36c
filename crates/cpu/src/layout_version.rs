//! The version of the packed bytes, which is part of the weight cache's key.

/// Raise it with any change to the bytes that a weight is packed to: by a layout, by a quantizer, or by an op that
/// computes derived weights. The test below notices the first two.
pub(crate) const LAYOUT_VERSION: u32 = 1;

#[cfg(test)]
mod tests {
    use hotshoe_runtime::{Encoding, WeightType};
    use hotshoe_tensor::{DType, Tensor, blocks};
    use xxhash_rust::xxh3::{Xxh3, xxh3_64};

    use super::*;
    use crate::{
        forms::{Form, Packed, Packing},
        pool::Team,
    };

    /// One for each version so far. Add to it, and never edit it: caches that were made by each are out there.
    const DIGESTS: [u64; LAYOUT_VERSION as usize] = [0x042d_45fd_9b4e_0c35];

    /// Arbitrary bytes, every second one small, so that the floats among them are finite.
    fn arbitrary(dtype: DType, shape: &[usize]) -> Tensor {
        let words = (0..).flat_map(|index: u64| xxh3_64(&index.to_le_bytes()).to_le_bytes());
        let byte = |(index, byte)| if index % 2 == 1 { byte % 60 } else { byte };
        let bytes = words.enumerate().map(byte).take(dtype.byte_len(shape).unwrap());
        Tensor::from_bytes(dtype, shape, bytes.collect()).unwrap()
    }

    fn floats(shape: &[usize]) -> Tensor {
        let values = (0..shape.iter().product()).map(|index: usize| xxh3_64(&(index as u64).to_le_bytes()) as i16);
        Tensor::from_vec(values.map(|value| f32::from(value) / 4096.0).collect(), shape).unwrap()
    }

    fn pack(weight: &Tensor, form: Form, encoding: Encoding) -> Vec<u8> {
        let packing = Packing { form, shape: weight.shape().into(), encoding };
        let fill = |out: &mut [u8]| packing.pack_weight(weight, Team::new(2), out, &|_| Ok(()));
        hotshoe_tensor::Storage::filled(packing.byte_len().unwrap(), fill).unwrap().bytes().into()
    }

    #[test]
    fn packed_bytes_change_only_with_the_version() {
        let (shape, float) = ([19, 512], Encoding::Plain(DType::F32));
        let mut packed = vec![
            pack(&floats(&[18, 9]), Form::Filters(1), float),
            pack(&floats(&[36, 27]), Form::Filters(2), float),
            pack(&floats(&[64, 9 * 32]), Form::Winograd, float),
            pack(&arbitrary(DType::I8, &[19, 70]), Form::Bytes, Encoding::Plain(DType::I8)),
            pack(&arbitrary(DType::BF16, &[70]), Form::Dense, float),
        ];
        let runnable = |&dtype: &DType| blocks::can_decode(dtype) && hotshoe_kernels::matmul::Layout::of(dtype).is_ok();
        for dtype in DType::ALL.iter().copied().filter(runnable) {
            packed.push(pack(&arbitrary(dtype, &shape), Form::Panels, Encoding::Plain(dtype)));
        }
        for &asked in WeightType::ALL {
            packed.push(pack(&floats(&shape), Form::Panels, Encoding::choose(asked, DType::F32, shape[1], false)));
        }
        let mut digest = Xxh3::new();
        packed.iter().for_each(|bytes| digest.update(bytes));
        let found = digest.digest();
        assert!(
            DIGESTS.last() == Some(&found),
            "the packed bytes have changed: raise LAYOUT_VERSION, and add {found:#x}"
        );
    }

    #[test]
    fn a_large_weight_has_the_same_bytes_packed_in_slabs() {
        let weight = floats(&[4501, 1024]);
        let whole = Packed::of(weight.view().unwrap(), Form::Panels, Team::new(2)).unwrap();
        assert!(pack(&weight, Form::Panels, Encoding::Plain(DType::F32)) == whole.storage.bytes());
    }
}
