//! Strided layouts, against a plain walk over every index.

use hotshoe_tensor::{DType, Memory, Result, Storage, Tensor, strides};
use proptest::{prelude::*, test_runner::RngSeed};

fn over(bytes: &[u8], dtype: DType, shape: &[usize], strides: &[isize], offset: usize) -> Result<Tensor> {
    Tensor::strided(dtype, shape, strides, Memory::Host(Storage::from_vec(bytes.to_vec())), offset)
}

/// Where each element or block lies, from the first, in row-major order.
fn offsets(axes: &[(usize, isize)]) -> Vec<isize> {
    axes.iter().fold(vec![0], |outer, &(steps, stride)| {
        outer.iter().flat_map(|start| (0..steps as isize).map(move |step| start + step * stride)).collect()
    })
}

#[test]
fn only_strides_that_are_taken_decide_contiguity() {
    let cases: [(&[usize], &[isize], bool); 8] = [
        (&[], &[], true),
        (&[2, 3], &[12, 4], true),
        (&[2, 1, 3], &[12, isize::MIN, 4], true),
        (&[1, 8, 0, 128], &[0, 0, 0, 0], true),
        (&[2, 3], &[4, 8], false),
        (&[2, 3], &[16, 4], false),
        (&[2, 3], &[0, 4], false),
        (&[3], &[-4], false),
    ];
    for (shape, strides, is_contiguous) in cases {
        let tensor = over(&[0; 64], DType::F32, shape, strides, 8).unwrap();
        assert_eq!(tensor.is_contiguous(), is_contiguous, "{shape:?} {strides:?}");
        assert_eq!(tensor.bytes().is_ok(), is_contiguous);
    }
}

#[test]
fn impossible_layouts_are_refused() {
    let cases: [(&[usize], &[isize], usize, &str); 7] = [
        (&[2], &[4, 4], 0, "cannot have the strides"),
        (&[3], &[isize::MAX], 0, "too large"),
        (&[2, 2], &[isize::MIN, -1], 0, "too large"),
        (&[2, 2], &[isize::MAX / 2, isize::MIN / 2], 0, "too large"),
        (&[usize::MAX], &[0], 0, "too large"),
        (&[1], &[4], usize::MAX, "leaves its 64 bytes"),
        (&[1; 65], &[4; 65], 0, "at most 64 axes"),
    ];
    for (shape, strides, offset, wanted) in cases {
        let message = over(&[0; 64], DType::F32, shape, strides, offset).unwrap_err().to_string();
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn reads_must_be_of_whole_elements() {
    let tensor = over(&[0; 16], DType::F32, &[2], &[8], 0).unwrap();
    for (start, len) in [(1, 4), (0, 3), (4, 8), (usize::MAX - 3, 4)] {
        assert!(tensor.read_bytes(start, &mut vec![0; len]).is_err(), "{start} {len}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_part_of_any_layout_reads_in_row_major_order(
        dtype in prop::sample::select(&[DType::U8, DType::F16, DType::F32, DType::I64, DType::Q4_0][..]),
        // Strides of a few elements often join axes into one run. A skew makes them no whole number of elements.
        axes in prop::collection::vec((1usize..5, -6isize..7, prop::bool::weighted(0.1)), 1..5),
        cuts: [prop::sample::Index; 2],
    ) {
        let size = dtype.block_bytes();
        let in_bytes = |&(steps, stride, skew): &(_, isize, bool)| (steps, stride * size as isize + isize::from(skew));
        let axes: Vec<_> = axes.iter().map(in_bytes).collect();
        let (mut shape, strides): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
        *shape.last_mut().unwrap() *= dtype.block_len();

        let offsets = offsets(&axes);
        let extent = *offsets.iter().min().unwrap()..offsets.iter().max().unwrap() + size as isize;
        prop_assert_eq!(strides::extent(dtype, &shape, &strides)?, extent.clone());
        let memory: Vec<_> = (0..extent.len()).map(|at| (at % 251) as u8).collect();
        let item = |offset: &isize| &memory[(offset - extent.start) as usize..][..size];
        let dense: Vec<_> = offsets.iter().flat_map(item).copied().collect();

        let origin = extent.start.unsigned_abs();
        prop_assert!(over(&memory[1..], dtype, &shape, &strides, origin).is_err());
        prop_assert!(over(&memory, dtype, &shape, &strides, origin.wrapping_sub(1)).is_err());
        let tensor = over(&memory, dtype, &shape, &strides, origin)?;
        prop_assert_eq!(tensor.is_contiguous(), offsets.windows(2).all(|pair| pair[1] - pair[0] == size as isize));
        let copy = tensor.contiguous()?;
        prop_assert_eq!(copy.bytes()?, &dense[..]);

        let [a, b] = cuts.map(|cut| cut.index(offsets.len() + 1) * size);
        let mut part = vec![0; a.abs_diff(b)];
        tensor.read_bytes(a.min(b), &mut part)?;
        prop_assert_eq!(&part[..], &dense[a.min(b)..a.max(b)]);
    }
}
