//! What a GPU has been asked to do, for tests and benchmarks.

use std::ops::Sub;

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)+) => {
        /// Totals since a GPU was opened. Subtract two to see what happened between them.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counters {
            $($(#[$doc])* pub $name: usize,)+
        }

        impl Sub for Counters {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($name: self.$name - earlier.$name,)+ }
            }
        }
    };
}

counters! {
    /// Calls of the queue.
    submissions,
    /// Those of them that had been encoded during an earlier call.
    encoded_ahead,
    /// Those of them that the host waited for.
    waits,
    /// Those waits that polled rather than slept.
    active_waits,
    /// Kernels that were submitted.
    dispatches,
    /// Bind groups that were made.
    bind_groups,
    /// Buffers that were made.
    buffers,
    /// From the host to the device.
    bytes_written,
    /// From the device to the host.
    bytes_read,
    /// Pipelines that were compiled.
    pipelines,
    /// Threads that were started for that.
    compile_threads,
    /// Threads that were started to upload weights.
    upload_threads,
    /// Variants of kernels that were timed.
    trials,
}
