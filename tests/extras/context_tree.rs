//! Children, the limits that they share, and reports.

use crate::support::{layout, with_heap};
use std::cell::Cell;
use umalloc::context::{Child, Context, ContextConfig, ContextError};
use umalloc::{Heap, StaticMemory};

/// A context whose blocks start at 1 KiB.
fn small(name: &'static str) -> ContextConfig {
    ContextConfig::new(name).blocks(1024, 8192)
}

/// The names and depths of the tree below `context`.
fn outline(context: &Context<&Heap>) -> Vec<(&'static str, usize)> {
    context
        .tree()
        .map(|usage| (usage.name, usage.depth))
        .collect()
}

#[test]
fn children_go_when_dropped_or_with_their_parent() {
    with_heap(1 << 20, |heap| {
        let mut process = Context::new(heap, small("process")).unwrap();
        let files = process.child(small("files")).unwrap().keep();
        let path = files
            .child(small("paths"))
            .unwrap()
            .keep()
            .copy_str("/tmp")
            .unwrap();
        let syscall = process.child(small("syscall")).unwrap();
        syscall.child(small("arguments")).unwrap().keep();
        std::mem::forget(process.child(small("forgotten")).unwrap());
        assert_eq!(outline(&syscall), [("syscall", 0), ("arguments", 1)]);
        assert_eq!(process.usage().total, 6 * 1024);

        drop(syscall);
        let left = [("process", 0), ("forgotten", 1), ("files", 1), ("paths", 2)];
        assert_eq!((outline(&process), &*path), (left.to_vec(), "/tmp"));
        assert_eq!(process.usage().total, 4 * 1024);

        process.reset();
        assert_eq!(outline(&process), [("process", 0)]);
        assert_eq!(process.usage().total, 1024);
        process.child("left to the drop").unwrap().keep();
    });
}

#[test]
fn a_kept_child_can_be_taken_back_after_its_tree_changed_threads() {
    with_heap(1 << 20, |heap| {
        let mut process = Context::new(heap, small("process")).unwrap();
        for name in ["files", "maps"] {
            process
                .child(small(name))
                .unwrap()
                .keep()
                .store([0u8; 3000])
                .unwrap();
        }
        let work = move || {
            assert!(process.take_child("threads").is_none());
            let mut files = process.take_child("files").unwrap();
            files.reset();
            assert_eq!(files.keep().name(), "files");
            drop(process.take_child("maps").unwrap());
            assert_eq!(outline(&process), [("process", 0), ("files", 1)]);
            assert_eq!(process.usage().total, 2048);
        };
        std::thread::scope(|scope| scope.spawn(work).join().unwrap());
    });
}

#[test]
fn a_limit_covers_everything_below_and_names_its_context() {
    with_heap(1 << 20, |heap| {
        let user = Context::new(heap, small("user").limit(50_000)).unwrap();
        let first = user.child(small("first").limit(40_000)).unwrap();
        let second = user.child(small("second")).unwrap();
        let inner = first.child(small("inner")).unwrap();
        let blame = |error| match error {
            ContextError::LimitExceeded { context, .. } => context,
            other => panic!("{other}"),
        };
        assert_eq!(inner.alloc(layout(39_000, 8)).map_err(blame), Err("first"));
        inner.alloc(layout(30_000, 8)).unwrap();

        let before: Vec<_> = user.tree().collect();
        assert_eq!(second.alloc(layout(20_000, 8)).map_err(blame), Err("user"));
        assert!(user.tree().eq(before));
        drop(inner);
        second.alloc(layout(20_000, 8)).unwrap();
        while second.alloc(layout(8, 8)).is_ok() {}
        assert_eq!(first.child("late").map(drop).map_err(blame), Err("user"));
    });
}

#[test]
fn the_report_shows_the_tree() {
    with_heap(1 << 20, |heap| {
        let server = Context::new(heap, small("server").limit(65536)).unwrap();
        let own = server.usage().used();
        let request = server.child(small("request")).unwrap();
        request.store([0u8; 100]).unwrap();
        let expected = format!(
            "server: 1024 bytes in 1 block, {own} used, {} free; 2048 with children; limit 65536\n  \
             request: 1024 bytes in 1 block, {} used, {} free\n",
            1024 - own,
            own + 136,
            1024 - own - 136,
        );
        assert_eq!(server.report().to_string(), expected);
    });
}

#[test]
fn a_walk_survives_the_deletion_of_the_context_that_it_is_at() {
    with_heap(1 << 20, |heap| {
        let root = Context::new(heap, small("root")).unwrap();
        let [_a, _b, _c, d] = ["a", "b", "c", "d"].map(|name| root.child(small(name)).unwrap());
        let mut walk = root.tree().map(|usage| usage.name);
        assert_eq!((walk.next(), walk.next()), (Some("root"), Some("d")));
        drop(d);
        root.child(small("in its place")).unwrap().keep();
        assert_eq!(walk.collect::<Vec<_>>(), ["c", "b", "a"]);
    });
}

#[test]
fn a_low_memory_hook_may_delete_a_sibling_of_the_context_that_is_growing() {
    static MEMORY: StaticMemory<{ 256 << 10 }> = StaticMemory::new();
    static HEAP: Heap = Heap::with_memory(&MEMORY);
    thread_local!(static CACHE: Cell<Option<Child<'static>>> = const { Cell::new(None) });
    HEAP.on_low_memory(|_| drop(CACHE.take())).unwrap();

    let root: &Context = Box::leak(Box::new(Context::new(&HEAP, small("root")).unwrap()));
    let (cache, worker) = (
        root.child(small("cache")).unwrap(),
        root.child(small("worker")).unwrap(),
    );
    cache.alloc(layout(150_000, 8)).unwrap();
    CACHE.set(Some(cache));
    worker.alloc(layout(150_000, 8)).unwrap();
    assert_eq!(outline(root), [("root", 0), ("worker", 1)]);
    assert_eq!(root.usage().total, 1024 + worker.usage().held);
}

#[test]
fn a_deep_chain_is_limited_walked_and_taken_down_on_a_small_stack() {
    const DEPTH: usize = 2000;
    with_heap(4 << 20, |heap| {
        let link = |name, links: usize| {
            let config = ContextConfig::new(name).blocks(512, 512);
            config.limit(links * 512)
        };
        let root = Context::new(heap, link("root", DEPTH + 1)).unwrap();
        let last = (0..DEPTH).fold(&root, |parent, _| {
            drop(parent.child(link("passing", 1)).unwrap());
            parent.child(link("link", 2 * DEPTH)).unwrap().keep()
        });
        let refusal = ContextError::LimitExceeded {
            context: "root",
            limit: (DEPTH + 1) * 512,
            needed: 512,
        };
        assert_eq!(last.child(link("one more", 1)).map(drop), Err(refusal));
        let work = move || {
            let links = root.tree().map(|usage| (usage.depth, usage.total / 512));
            assert!(links.eq((0..).zip((1..=DEPTH + 1).rev())));
            drop(root);
        };
        let thread = std::thread::Builder::new().stack_size(32 << 10);
        std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join().unwrap());
    });
}

#[test]
fn totals_and_limits_are_exact_in_whatever_order_contexts_are_used() {
    /// A context, its parent's index, its limit, and the bytes that it holds itself.
    type Member<'a, 'h> = (&'a Context<&'h Heap>, Option<usize>, usize, usize);
    /// A large chunk's block is this much larger.
    const HEADERS: usize = (3 * size_of::<usize>()).next_multiple_of(8) + 8;

    let lineage = |tree: &[Member], index: usize| -> Vec<usize> {
        std::iter::successors(Some(index), |&index| tree[index].1).collect()
    };
    let total = |tree: &[Member], top| -> usize {
        let below = (0..tree.len()).filter(|&index| lineage(tree, index).contains(&top));
        below.map(|index| tree[index].3).sum()
    };
    with_heap(8 << 20, |heap| {
        let mut random = fastrand::Rng::with_seed(7);
        let root = Context::new(heap, small("root").limit(1 << 20)).unwrap();
        let mut tree: Vec<Member> = vec![(&root, None, 1 << 20, 1024)];
        for _ in 0..30 {
            let parent = random.usize(tree.len().saturating_sub(4)..tree.len());
            let limit = random.usize(100_000..900_000);
            let child = tree[parent].0.child(small("child").limit(limit)).unwrap();
            tree.push((child.keep(), Some(parent), limit, 1024));
        }

        let (mut chunks, mut refusals) = (Vec::new(), 0);
        for _ in 0..2000 {
            let (index, needed) = (random.usize(..tree.len()), 8 * random.usize(2000..9000));
            let nearest = (lineage(&tree, index).into_iter())
                .find(|&above| total(&tree, above) + needed > tree[above].2);
            match tree[index].0.alloc(layout(needed - HEADERS, 8)) {
                Ok(chunk) => {
                    assert_eq!(nearest, None);
                    tree[index].3 += needed;
                    chunks.push((index, chunk, needed));
                }
                Err(ContextError::LimitExceeded { limit, .. }) => {
                    assert_eq!(nearest.map(|above| tree[above].2), Some(limit));
                    refusals += 1;
                    let (index, chunk, bytes) = chunks.swap_remove(random.usize(..chunks.len()));
                    // SAFETY: the chunk is that context's, and is no longer listed.
                    unsafe { tree[index].0.free(chunk) };
                    tree[index].3 -= bytes;
                }
                Err(other) => panic!("{other}"),
            }
            let asked = random.usize(..tree.len());
            assert_eq!(tree[asked].0.usage().total, total(&tree, asked));
        }
        assert!((500..1500).contains(&refusals), "{refusals} refusals");
    });
}
