//! Prints what this machine can do at best on some threads, as JSON: bytes read, and multiply-adds, per second.
//!
//! The multiply-adds are those of AVX-512 with VNNI or else of AVX2, and are left out on other processors.

use std::{env, hint::black_box, sync::Barrier, thread, time::Instant};

/// Far more than any cache, for all threads together.
const BYTES: usize = 1 << 30;
const ROUNDS: usize = 9;

/// The fewest seconds in which all threads get through `work`, which is told each one's number.
fn best_time(threads: usize, work: impl Fn(usize) + Sync) -> f64 {
    let barrier = Barrier::new(threads);
    let rounds = |thread| {
        let round = |_| {
            barrier.wait();
            let start = Instant::now();
            work(thread);
            barrier.wait();
            start.elapsed().as_secs_f64()
        };
        (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
    };
    thread::scope(|scope| {
        (1..threads).for_each(|thread| drop(scope.spawn(move || rounds(thread))));
        rounds(0)
    })
}

/// Touches one word of each cache line, in this many streams at once. Processors differ in how many suit them.
fn read<const STREAMS: usize>(lines: &[[u64; 8]]) {
    let length = lines.len() / STREAMS;
    let across = |line: usize| (0..STREAMS).fold(0, |sum, stream| sum ^ lines[stream * length + line][0]);
    black_box((0..length).fold(0, |sum, line| sum ^ across(line)));
}

#[cfg(target_arch = "x86_64")]
fn arithmetic(threads: usize) -> Vec<(&'static str, f64)> {
    const LOOPS: u64 = 5_000_000;
    /// The rate of `$step`, which adds `$products` products to the sums in register `\n`, on 12 such registers.
    macro_rules! rate {
        ($products:literal, $($step:literal),+) => {{
            // SAFETY: the features were detected, and the loop touches only registers that it declares clobbered.
            let spin = |_| unsafe {
                std::arch::asm!(
                    "vzeroall", "2:", ".irp n,0,1,2,3,4,5,6,7,8,9,10,11", $($step,)+ ".endr", "dec rcx", "jnz 2b",
                    "vzeroupper", inout("rcx") LOOPS => _, clobber_abi("sysv64"),
                );
            };
            (threads * 12 * $products) as f64 * LOOPS as f64 / best_time(threads, spin)
        }};
    }
    if !(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")) {
        return Vec::new();
    }
    if is_x86_feature_detected!("avx512vnni") {
        let floats = rate!(16, r"vfmadd231ps zmm\n, zmm12, zmm13");
        return vec![("floats", floats), ("vnni", rate!(64, r"vpdpbusd zmm\n, zmm12, zmm13"))];
    }
    let widened =
        rate!(32, "vpmaddubsw ymm15, ymm12, ymm13", "vpmaddwd ymm15, ymm15, ymm14", r"vpaddd ymm\n, ymm\n, ymm15");
    let chained = rate!(32, "vpmaddubsw ymm15, ymm12, ymm13", r"vpaddw ymm\n, ymm\n, ymm15");
    vec![("floats", rate!(8, r"vfmadd231ps ymm\n, ymm12, ymm13")), ("bytes", widened), ("chains", chained)]
}

#[cfg(not(target_arch = "x86_64"))]
fn arithmetic(_threads: usize) -> Vec<(&'static str, f64)> {
    Vec::new()
}

fn main() {
    let threads = env::args().nth(1).and_then(|count| count.parse().ok()).expect("usage: ceilings THREADS");
    let memory = vec![[1; 8]; BYTES / 64];
    let shares: Vec<_> = memory.chunks(memory.len().div_ceil(threads)).collect();
    let times = [read::<1>, read::<2>, read::<6>].map(|read| best_time(threads, |thread| read(shares[thread])));
    let mut rates = vec![("bandwidth", BYTES as f64 / times.into_iter().fold(f64::INFINITY, f64::min))];
    rates.extend(arithmetic(threads));
    let fields: Vec<_> = rates.iter().map(|(name, rate)| format!("\"{name}\": {rate:.0}")).collect();
    println!("{{{}}}", fields.join(", "));
}
