//! A tree of contexts against a plain list of what each chunk should hold.

use crate::tape::Tape;
use crate::{layout, pattern, with_heap};
use std::alloc::Layout;
use std::ptr::NonNull;
use umalloc::Heap;
use umalloc::context::{Context, ContextConfig, ContextError};

/// One call. Indices are taken modulo the number of contexts or chunks.
#[derive(Clone, Debug)]
enum Step {
    Alloc(usize, Layout, bool),
    Realloc(usize, Layout),
    Free(usize),
    Child(usize, usize),
}

/// A live chunk.
struct Chunk<'a, 'h> {
    owner: &'a Context<&'h Heap>,
    start: NonNull<u8>,
    contents: Vec<u8>,
}

impl<'a, 'h> Chunk<'a, 'h> {
    /// Fills a new chunk to its usable size, after checking that it starts with `expected`.
    fn fill(
        owner: &'a Context<&'h Heap>,
        start: NonNull<u8>,
        layout: Layout,
        expected: &[u8],
    ) -> Self {
        assert_eq!(start.addr().get() % layout.align(), 0);
        // SAFETY: the chunk is live, and `expected` covers only bytes that were written.
        unsafe {
            let usable = owner.usable_size(start);
            assert!(usable >= layout.size());
            assert!(std::slice::from_raw_parts(start.as_ptr(), expected.len()) == expected);
            let contents = pattern::bytes(start.addr().get() / 8 % 1009, usable);
            start.as_ptr().copy_from(contents.as_ptr(), usable);
            Self {
                owner,
                start,
                contents,
            }
        }
    }

    /// Checks that nothing has written to the chunk.
    fn check(&self) {
        // SAFETY: the chunk is live, and was filled.
        let bytes = unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.contents.len()) };
        assert!(bytes == self.contents);
    }
}

/// The next step on `tape`, or `None` for a reset.
fn step(tape: &mut Tape<'_>) -> Option<Step> {
    let request = |tape: &mut Tape<'_>| {
        let size = tape.mix(&[(12, 0..200), (3, 0..5000), (1, 8100..8300), (1, 0..30_000)]);
        layout(size, 1 << tape.mix(&[(4, 0..4), (1, 4..14)]))
    };
    let index = tape.within(0..256);
    Some(match tape.within(0..111) {
        0 => return None,
        1..51 => Step::Alloc(index, request(tape), tape.flag()),
        51..76 => Step::Realloc(index, request(tape)),
        76..106 => Step::Free(index),
        _ => Step::Child(index, tape.within(400..60_000)),
    })
}

/// Applies `step`.
fn apply<'a, 'h>(
    contexts: &mut Vec<&'a Context<&'h Heap>>,
    chunks: &mut Vec<Chunk<'a, 'h>>,
    step: Step,
) -> Result<(), ContextError> {
    match step {
        Step::Alloc(index, layout, zeroed) => {
            let owner = contexts[index % contexts.len()];
            let (start, zeros) = match zeroed {
                true => (owner.alloc_zeroed(layout)?, layout.size()),
                false => (owner.alloc(layout)?, 0),
            };
            chunks.push(Chunk::fill(owner, start, layout, &vec![0; zeros]));
        }
        Step::Realloc(index, layout) if !chunks.is_empty() => {
            let index = index % chunks.len();
            let old = &chunks[index];
            old.check();
            // SAFETY: the chunk is live, and is replaced in the model.
            let start = unsafe { old.owner.realloc(old.start, layout) }?;
            let kept = &old.contents[..layout.size().min(old.contents.len())];
            chunks[index] = Chunk::fill(old.owner, start, layout, kept);
        }
        Step::Free(index) if !chunks.is_empty() => {
            let chunk = chunks.swap_remove(index % chunks.len());
            chunk.check();
            // SAFETY: the chunk is live, and has left the model.
            unsafe { chunk.owner.free(chunk.start) };
        }
        Step::Child(index, limit) => {
            let config = ContextConfig::new("child").blocks(700, 20_000).limit(limit);
            contexts.push(contexts[index % contexts.len()].child(config)?.keep());
        }
        Step::Realloc(..) | Step::Free(_) => {}
    }
    Ok(())
}

/// Runs `steps` below `root`, checking the accounts after each.
fn run(root: &Context<&Heap>, steps: Vec<Step>) {
    let (mut contexts, mut chunks) = (vec![root], Vec::new());
    let mut before: Vec<_> = root.tree().collect();
    for step in steps {
        let refused = apply(&mut contexts, &mut chunks, step).is_err();
        let after: Vec<_> = root.tree().collect();
        assert!(!refused || after == before, "a refusal changed the tree");
        assert_eq!(after.len(), contexts.len());
        for (at, usage) in after.iter().enumerate() {
            let below = after[at + 1..]
                .iter()
                .take_while(|next| next.depth > usage.depth);
            assert_eq!(
                usage.total,
                usage.held + below.map(|next| next.held).sum::<usize>()
            );
            assert!(usage.total <= usage.limit.unwrap());
        }
        before = after;
    }
    for chunk in chunks {
        chunk.check();
        // SAFETY: the chunk is live, and has left the model.
        unsafe { chunk.owner.free(chunk.start) };
    }
    for usage in root.tree() {
        assert!(
            usage.used() < 512 + 40 * usage.blocks,
            "chunks were lost: {usage}"
        );
    }
}

/// Runs the program on `tape`, below a root that it describes.
pub fn follow(mut tape: Tape<'_>) {
    let (first, limit) = (tape.within(512..10_000), tape.within(10_000..400_000));
    with_heap(tape.pick(&[100_000, 2 << 20]), |heap| {
        let config = ContextConfig::new("root")
            .blocks(first, 1 << 16)
            .limit(limit);
        let mut root = Context::new(heap, config).unwrap();
        let fresh = root.usage();
        while tape.goes_on() {
            run(&root, std::iter::from_fn(|| step(&mut tape)).collect());
            root.reset();
            assert!(root.tree().eq([fresh]));
        }
    });
}
