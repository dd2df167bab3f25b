//! A tree of contexts against a plain list of what each chunk should hold.

use crate::common::{cases, layout, pattern, with_heap};
use proptest::prelude::*;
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
            let contents = pattern(start.addr().get() / 8 % 1009, usable);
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

/// A step.
fn step() -> impl Strategy<Value = Step> {
    let request = || {
        let size = prop_oneof![12 => 0..200usize, 3 => 0..5000usize, 1 => 8100..8300usize, 1 => 0..30_000usize];
        let align = prop_oneof![4 => 0..4u32, 1 => 4..14u32];
        (size, align).prop_map(|(size, align)| layout(size, 1 << align))
    };
    let index = || 0..1000usize;
    prop_oneof![
        10 => (index(), request(), any::<bool>()).prop_map(|(a, b, c)| Step::Alloc(a, b, c)),
        5 => (index(), request()).prop_map(|(a, b)| Step::Realloc(a, b)),
        6 => index().prop_map(Step::Free),
        1 => (index(), 400..60_000usize).prop_map(|(a, b)| Step::Child(a, b)),
    ]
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

proptest! {
    #![proptest_config(cases(64))]

    #[test]
    fn contexts_behave_like_their_model(
        heap_size in prop_oneof![Just(100_000usize), Just(2 << 20)],
        first in 512..10_000usize,
        limit in 10_000..400_000usize,
        rounds in prop::collection::vec(prop::collection::vec(step(), 0..200), 1..4),
    ) {
        with_heap(heap_size, |heap| {
            let config = ContextConfig::new("root").blocks(first, 1 << 16).limit(limit);
            let mut root = Context::new(heap, config).unwrap();
            let fresh = root.usage();
            for steps in rounds {
                run(&root, steps);
                root.reset();
                assert!(root.tree().eq([fresh]));
            }
        });
    }
}
