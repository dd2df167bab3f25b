//! The process's resident size.

use std::hint::black_box;

use umalloc::Reclaim;
use umalloc_support::MIB;

use crate::{HEAP, alone};

/// Bytes in a gibibyte.
const GIB: usize = 1 << 30;

/// The resident size, in bytes.
fn resident() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let (_, rest) = status.split_once("VmRSS:").unwrap();
    let kib: usize = rest.split_whitespace().next().unwrap().parse().unwrap();
    kib << 10
}

/// Written blocks of `sizes`, in turn, that add up to `bytes`.
fn blocks(bytes: usize, sizes: [usize; 4]) -> Vec<[Vec<u8>; 4]> {
    let count = bytes.div_ceil(sizes.iter().sum());
    black_box(
        (0..count)
            .map(|_| sizes.map(|size| vec![1; size]))
            .collect(),
    )
}

#[test]
fn a_gib_of_small_blocks_is_reused_and_then_given_back() {
    alone(|| {
        HEAP.reclaim(Reclaim::DrainCpu);
        let start = resident();
        let first = blocks(GIB, [64, 384, 1024, 2048]);
        let (peak, borrowed) = (resident(), HEAP.totals().total);
        assert!(peak > start + GIB - 16 * MIB);
        drop(first);

        // No reclaim, and other sizes.
        let second = blocks(GIB / 4 * 3, [256, 1536, 3072, 8192]);
        let again = resident();
        assert!(HEAP.totals().total <= borrowed);
        assert!(again < peak + 16 * MIB, "{peak} became {again}");
        drop(second);

        HEAP.reclaim(Reclaim::DrainCpu);
        let end = resident();
        println!("resident bytes: {start}, {peak}, {again}, {end}");
        assert!(HEAP.totals().total < borrowed);
        // Without Linux's calls only whole chunks go back, and the system allocator may keep them.
        let slack = if cfg!(umalloc_portable) {
            GIB / 4 * 3
        } else {
            16 * MIB
        };
        assert!(end < start + slack, "{start} became {end}");
    });
}

#[test]
fn a_large_zeroed_block_is_not_touched() {
    alone(|| {
        HEAP.reclaim(Reclaim::DrainCpu);
        let start = resident();
        let zeroes = black_box(vec![0_u8; 512 * MIB]);
        assert!(resident() < start + 16 * MIB);
        assert!(zeroes.iter().step_by(MIB - 1).all(|&byte| byte == 0));
    });
}
