//! The public tensor: borrowing foreign memory, converting and printing.

use std::{cell::Cell, ptr, sync::Arc};

use hotshoe::{DType, Device, Error, ErrorKind, RawParts, Tensor};

/// A read-only view of `values` whose first element is number `first`.
fn view(values: &Arc<[i32]>, first: usize, shape: &[usize], strides: &[isize]) -> Tensor {
    let data = values.as_ptr().wrapping_add(first).cast_mut().cast();
    let parts = RawParts::new(data, DType::I32, shape).strides(strides).readonly(true);
    // SAFETY: each test's layout stays within `values`, which the tensor keeps and nothing changes.
    unsafe { Tensor::from_raw_parts(parts, values.clone()) }.unwrap()
}

#[test]
fn foreign_memory_is_shared_and_outlives_every_clone() {
    let values: Arc<[i32]> = (0..6).collect();
    let tensor = view(&values, 5, &[3, 2], &[-4, -12]);
    assert_eq!(tensor.data_ptr().addr(), ptr::from_ref(&values[5]).addr());
    assert_eq!((tensor.device(), tensor.is_readonly(), tensor.is_contiguous()), (Device::Cpu, true, false));
    assert!(tensor.as_slice::<i32>().unwrap_err().to_string().contains("not contiguous"));

    let (clone, copy) = (tensor.clone(), tensor.to_device(Device::Cpu).unwrap());
    drop(tensor);
    assert_eq!(Arc::strong_count(&values), 2);
    let floats = std::thread::spawn(move || clone.to_vec::<f32>()).join().unwrap().unwrap();
    assert_eq!(floats, [5.0, 2.0, 4.0, 1.0, 3.0, 0.0]);
    assert_eq!(Arc::strong_count(&values), 1);
    assert_eq!((copy.as_slice::<i32>().unwrap(), copy.is_readonly()), (&[5, 2, 4, 1, 3, 0][..], false));
}

#[test]
fn a_refused_array_is_let_go_at_once() {
    let owner = Arc::new(());
    // SAFETY: a null address is refused, unless there is nothing to read.
    let at_null =
        |len| unsafe { Tensor::from_raw_parts(RawParts::new(ptr::null_mut(), DType::F64, [len]), owner.clone()) };
    assert_eq!(at_null(1).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(Arc::strong_count(&owner), 1);
    assert!(at_null(0).unwrap().as_slice::<f64>().unwrap().is_empty());
}

#[test]
fn a_large_strided_cast_keeps_the_order() {
    let (rows, columns) = (701, 307);
    let values: Arc<[i32]> = (0..(rows * columns) as i32).collect();
    let transposed = view(&values, 0, &[columns, rows], &[4, 4 * columns as isize]);
    let wanted = (0..rows * columns).map(|index| (index % rows * columns + index / rows) as f64);
    assert!(transposed.to_vec::<f64>().unwrap().into_iter().eq(wanted));
}

#[test]
fn an_interrupt_ends_a_cast() {
    let (tensor, calls) = (view(&Arc::from([1]), 0, &[1 << 20, 1 << 10], &[0, 0]), Cell::new(0));
    let interrupt = || if calls.replace(1) == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Aborted, "enough")) };
    assert_eq!(tensor.to_with_interrupt(DType::U8, &interrupt).unwrap_err().kind(), ErrorKind::Aborted);
}

#[test]
fn printing_elides_decodes_and_never_fails() {
    let counting = Tensor::from_vec((0..64).collect::<Vec<i32>>(), &[2, 32]).unwrap();
    let steps = Tensor::from_vec([127.0f32, -1.0].repeat(32), &[64]).unwrap();
    let cases = [
        (counting, "[[0, 1, 2, ..., 29, 30, 31],\n        [32, 33, 34, ..., 61, 62, 63]]", "int32, shape=(2, 32)"),
        (steps.to(DType::Q8_0).unwrap(), "[127.0, -1.0, 127.0, ..., -1.0, 127.0, -1.0]", "q8_0, shape=(64,)"),
        (Tensor::from_owner(DType::Q8K, &[256], [0; 292]).unwrap(), "...", "q8_k, shape=(256,)"),
    ];
    for (tensor, values, rest) in cases {
        assert_eq!(tensor.to_string(), format!("Tensor({values}, device=cpu, dtype={rest})"));
    }
}
