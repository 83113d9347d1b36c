"""CUDA's managed memory through DLPack, against the driver's double."""

import hotshoe as hs
import numpy as np
from cuda_double import on_double
from cuda_double.foreign import DLPackArray, Stream


class ManagedArray(DLPackArray):
    def __dlpack_device__(self):
        return 13, self.stream.device


@on_double
def test_managed_memory_belongs_to_its_device_and_waits_for_its_producer():
    values = np.arange(6, dtype="i4").reshape(2, 3)
    t = hs.Tensor.from_array(ManagedArray(Stream(1), values))
    assert (t.device, t.device_index, t.__dlpack_device__(), t.tolist()) == ("cuda", 1, (2, 1), values.tolist())
