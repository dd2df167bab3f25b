//! A WebAssembly module whose heap grows by `memory.grow`. `heap.rs` is the part to copy.
//!
//! The functions here are for `run.mjs`. Each checks all that it wrote, and traps if a byte differs.

#![no_std]

extern crate alloc;

#[cfg(not(feature = "talc"))]
mod heap;

use alloc::vec;
use alloc::vec::Vec;
use core::arch::wasm32;
use core::hint::black_box;

/// The peer, as its own manual sets it up.
#[cfg(feature = "talc")]
#[global_allocator]
static TALC: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

/// The byte that belongs at `index`.
fn pattern(index: usize) -> u8 {
    (index % 251) as u8
}

/// Checks that `bytes` hold the pattern.
fn check(bytes: &[u8]) {
    let mut bytes = black_box(bytes).iter().enumerate();
    assert!(bytes.all(|(index, &byte)| byte == pattern(index)));
}

/// Makes `buffer` longer by `step` bytes, unless there is no memory.
fn lengthen(buffer: &mut Vec<u8>, step: usize) -> bool {
    let grew = buffer.try_reserve_exact(step).is_ok();
    if grew {
        buffer.extend((buffer.len()..buffer.len() + step).map(pattern));
    }
    grew
}

/// Grows a buffer to `size` bytes, by `step` at a time or else by doubling. After each step it
/// keeps a block of `note` bytes.
#[unsafe(no_mangle)]
pub extern "C" fn grow(size: usize, step: usize, note: usize) {
    let (mut buffer, mut notes) = (Vec::new(), Vec::new());
    while buffer.len() < size {
        let step = if step > 0 { step } else { buffer.len().max(16) };
        assert!(lengthen(&mut buffer, step));
        if note > 0 {
            notes.push(Vec::from_iter((0..note).map(pattern)));
        }
    }
    check(&buffer);
    notes.iter().for_each(|note| check(note));
}

/// Replaces blocks of many sizes `steps` times. Each arrives zeroed, though its memory was used.
#[unsafe(no_mangle)]
pub extern "C" fn churn(steps: usize) {
    let mut blocks = vec![Vec::new(); 500];
    for step in 0..steps {
        let random = step.wrapping_mul(0x9e37_79b9);
        let block = &mut blocks[(random >> 8) % 500];
        check(block);
        *block = black_box(vec![0; (random >> 15) >> (step % 15)]);
        for (index, byte) in block.iter_mut().enumerate() {
            assert_eq!(*byte, 0);
            *byte = pattern(index);
        }
    }
    blocks.iter().for_each(|block| check(block));
}

/// Grows a buffer by `step` until the memory's limit refuses, and returns its length.
#[unsafe(no_mangle)]
pub extern "C" fn exhaust(step: usize) -> usize {
    let mut buffer = Vec::new();
    while lengthen(&mut buffer, step) {}
    check(&buffer);
    buffer.len()
}

/// Traps, which JavaScript sees as an exception.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    wasm32::unreachable()
}
