//! Dtypes, storage, tensors and views.

use std::{
    ops::Range,
    sync::mpsc::{Sender, TryRecvError, channel},
};

use hotshoe_tensor::{Backing, DType, ErrorKind, Storage, Tensor, TensorView, TensorViewMut};

#[test]
fn dtype_names_round_trip() {
    for &dtype in DType::ALL {
        assert_eq!(dtype.to_string().parse::<DType>().unwrap(), dtype);
    }
    assert_eq!("Q4_K".parse::<DType>().unwrap(), DType::Q4K);
    let message = "fp32".parse::<DType>().unwrap_err().to_string();
    assert!(message.contains("\"fp32\"") && message.contains("float32"), "{message}");
}

#[test]
fn sizes_are_checked() {
    assert_eq!(DType::F32.byte_len(&[]).unwrap(), 4);
    assert_eq!(DType::F32.byte_len(&[0, 4]).unwrap(), 0);
    assert_eq!(DType::Q4K.byte_len(&[3, 512]).unwrap(), 6 * 144);
    assert_eq!(DType::Q4K.byte_len(&[3, 0]).unwrap(), 0);
    for shape in [&[][..], &[256, 3]] {
        assert!(DType::Q4K.byte_len(shape).unwrap_err().to_string().contains("multiple of 256"));
    }
    for shape in [&[usize::MAX / 4][..], &[usize::MAX, 2], &[usize::MAX, 2, 0]] {
        assert!(DType::F32.byte_len(shape).unwrap_err().to_string().contains("too large"));
    }
}

#[test]
fn a_vector_becomes_a_tensor_without_a_copy() {
    let values = vec![1i32, 2, 3, 4, 5, 6];
    let address = values.as_ptr();
    let tensor = Tensor::from_vec(values, &[2, 3]).unwrap().clone();
    assert_eq!((tensor.dtype(), tensor.shape(), tensor.strides()), (DType::I32, &[2, 3][..], &[12, 4][..]));
    assert_eq!(tensor.data_ptr().cast_const().cast(), address);
    assert!(!tensor.is_readonly());
    // SAFETY: the tensor owns six aligned i32, and none of it is borrowed.
    unsafe { tensor.data_ptr().cast::<i32>().write(7) };
    tensor.release_pages();
    assert_eq!(tensor.as_slice::<i32>().unwrap(), [7, 2, 3, 4, 5, 6]);
    assert_eq!(tensor.as_slice::<u32>().unwrap_err().to_string(), "the tensor holds int32, not uint32");
    assert_eq!(tensor.to_f32_vec().unwrap_err().kind(), ErrorKind::Unsupported);
    assert!(Tensor::from_vec(vec![0f32; 5], &[2, 3]).unwrap_err().to_string().contains("24 bytes, not 20"));
}

#[test]
fn empty_scalar_and_block_tensors() {
    let empty = Tensor::from_bytes(DType::F64, &[0, 4], Vec::new()).unwrap();
    assert!(empty.as_slice::<f64>().unwrap().is_empty() && empty.to_f32_vec().unwrap().is_empty());
    let scalar = Tensor::from_bytes(DType::F32, &[], 1.5f32.to_le_bytes().into()).unwrap();
    assert_eq!(scalar.as_slice::<f32>().unwrap(), [1.5]);
    // A scale of 0.5, then 32 codes of 3.
    let block = [&[0x00, 0x38][..], &[3; 32]].concat();
    let blocks = Tensor::from_bytes(DType::Q8_0, &[3, 64], block.repeat(6)).unwrap();
    assert_eq!(blocks.strides(), [68, 34]);
    assert_eq!(blocks.to_f32_vec().unwrap(), [1.5; 192]);
}

#[test]
fn unaligned_elements_decode_but_are_not_lent() {
    let storage = Storage::filled(5, |bytes| {
        bytes[1..].copy_from_slice(&2.5f32.to_le_bytes());
        Ok(())
    });
    let tensor = Tensor::from_storage(DType::F32, &[1], storage.unwrap().slice(1..5).unwrap()).unwrap();
    assert!(tensor.as_slice::<f32>().unwrap_err().to_string().contains("not aligned"));
    assert_eq!(tensor.to_f32_vec().unwrap(), [2.5]);
}

#[test]
fn a_lack_of_memory_is_an_error() {
    for len in [usize::MAX, isize::MAX as usize - 64] {
        assert_eq!(Storage::filled(len, |_| Ok(())).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}

/// Reports the ranges released, and by hanging up, that it was dropped.
struct Reporter(Sender<Range<usize>>);

impl Backing for Reporter {
    fn bytes(&self) -> &[u8] {
        b"0123456789"
    }

    fn release(&self, range: Range<usize>) {
        self.0.send(range).unwrap();
    }
}

#[test]
fn a_foreign_owner_lives_as_long_as_its_tensors() {
    let (sender, reports) = channel();
    let storage = Storage::from_backing(Reporter(sender)).slice(2..8).unwrap();
    assert!(storage.slice(3..7).is_err());
    let tensor = Tensor::from_storage(DType::U8, &[2], storage.slice(3..5).unwrap()).unwrap();
    drop(storage);
    assert!(tensor.is_readonly());
    assert_eq!(tensor.bytes().unwrap(), b"56");
    tensor.release_pages();
    assert_eq!((reports.try_recv(), reports.try_recv()), (Ok(5..7), Err(TryRecvError::Empty)));
    std::thread::spawn(|| drop(tensor)).join().unwrap();
    assert_eq!(reports.try_recv(), Err(TryRecvError::Disconnected));
}

#[test]
fn views_check_their_shape_and_type() {
    let mut values = [0f32; 4];
    assert!(TensorView::new(&values, &[3]).is_err() && TensorViewMut::new(&mut values, &[5]).is_err());
    let mut view = TensorViewMut::new(&mut values, &[2, 2]).unwrap();
    assert!(view.as_mut_slice::<i32>().is_err());
    view.as_mut_slice::<f32>().unwrap()[1] = 1.0;
    view.bytes_mut()[12..].copy_from_slice(&2f32.to_le_bytes());
    assert_eq!(TensorView::new(&values, &[4]).unwrap().as_slice::<f32>().unwrap(), [0.0, 1.0, 0.0, 2.0]);
}
