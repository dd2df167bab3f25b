/* kmalloc and its kin, on either library. */
#include "library.h"

static const size_t SIZES[] = {0, 1, 8, 15, 16, 17, 24, 100, 360, 1024, 1025, 4096, 40000, 3 << 20};

static void blocks_are_aligned_distinct_and_as_large_as_ksize_says(void) {
    char *blocks[COUNT(SIZES)];
    size_t used = umalloc_get_totals().used;
    for (size_t i = 0; i < COUNT(SIZES); i++) {
        blocks[i] = kmalloc(SIZES[i], M_NOWAIT);
        CHECK(is_aligned(blocks[i], 16) && ksize(blocks[i]) >= SIZES[i]);
        memset(blocks[i], (int)i, ksize(blocks[i]));
    }
    CHECK(umalloc_get_totals().used > used + (3 << 20));
    for (size_t i = 0; i < COUNT(SIZES); i++) {
        CHECK(is_all(blocks[i], (int)i, ksize(blocks[i])));
        kfree(blocks[i]);
    }
    uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    CHECK(umalloc_get_totals().used == used);
    kfree(NULL);
    CHECK(ksize(NULL) == 0);
}

static void zeroed_blocks_are_zero_when_reused(void) {
    for (size_t i = 0; i < 2 * COUNT(SIZES); i++) {
        size_t size = SIZES[i / 2];
        char *dirty = kmalloc(size, 0);
        memset(dirty, 0xff, ksize(dirty));
        kfree(dirty);
        char *block = i % 2 ? kcalloc(size, 1, M_WAITOK) : kmalloc(size, M_ZERO);
        CHECK(block != NULL && is_all(block, 0, ksize(block)));
        kfree(block);
    }
}

static void resizing_keeps_contents_between_all_sizes_and_alignments(void) {
    for (size_t align = 1; align <= 1 << 20; align *= 4) {
        for (size_t from = 0; from < COUNT(SIZES) - 1; from++) {
            for (size_t to = 1; to < COUNT(SIZES) - 1; to++) {
                size_t old = SIZES[from], new = SIZES[to], kept = old < new ? old : new;
                char *block = kmalloc_aligned(old, align, M_ZERO);
                CHECK(is_aligned(block, align) && is_aligned(block, 16));
                memset(block, 0x5a, old);
                block = krealloc(block, new, M_ZERO);
                CHECK(is_aligned(block, 16) && is_all(block, 0x5a, kept));
                CHECK(is_all(block + kept, 0, ksize(block) - kept));
                kfree(block);
            }
        }
    }
    CHECK(krealloc(krealloc(NULL, 9, 0), 0, 0) == NULL);
}

static void sizes_that_overflow_are_refused_in_silence(void) {
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 15, SIZE_MAX / 2 + 1, SIZE_MAX / 2 - 4096, 1ul << 60};
    char *block = memset(kmalloc(64, 0), 7, 64);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        CHECK(kmalloc(sizes[i], M_NOWAIT) == NULL && HAS_ERRNO(ENOMEM));
        CHECK(kmalloc(sizes[i], M_WAITOK) == NULL && HAS_ERRNO(ENOMEM));
        CHECK(kmalloc_aligned(sizes[i], 4096, 0) == NULL && HAS_ERRNO(ENOMEM));
        CHECK(kcalloc(sizes[i], 16, 0) == NULL && HAS_ERRNO(ENOMEM));
        CHECK(krealloc(block, sizes[i], 0) == NULL && HAS_ERRNO(ENOMEM));
    }
    CHECK(kmalloc_aligned(1, SIZE_MAX / 2 + 1, 0) == NULL && HAS_ERRNO(ENOMEM));
    CHECK(kmalloc_aligned(1, 1ul << 60, M_WAITOK) == NULL && HAS_ERRNO(ENOMEM));
    CHECK(is_all(block, 7, 64) && said(""));
    kfree(block);
}

static void bad_arguments_are_explained(void) {
    CHECK(kmalloc_aligned(8, 0, 0) == NULL && HAS_ERRNO(EINVAL) && said("power of two"));
    CHECK(kmalloc_aligned(8, 63, 0) == NULL && HAS_ERRNO(EINVAL) && said("power of two"));
    CHECK(kmalloc(8, 0x4000) == NULL && HAS_ERRNO(EINVAL) && said("unsupported flags 0x4000"));
    CHECK(kmalloc(8, M_NOWAIT | M_WAITOK) == NULL && said("contradicts"));
    char *block = kmalloc(8, 0);
    CHECK(krealloc(block, 0, 0x4000) == NULL && said("unsupported flags") && ksize(block) >= 8);
    kfree(block);
    uma_reclaim(99);
    CHECK(said("UMA_RECLAIM_"));
    umalloc_print_stats(NULL, NULL);
    CHECK(said("NULL"));
}

static void totals_add_up(void) {
    struct umalloc_totals t = umalloc_get_totals();
    CHECK(t.total > 0 && t.used + t.cached + t.free + t.metadata == t.total);
}

int main(void) {
    set_up();
    RUN(blocks_are_aligned_distinct_and_as_large_as_ksize_says);
    RUN(zeroed_blocks_are_zero_when_reused);
    RUN(resizing_keeps_contents_between_all_sizes_and_alignments);
    RUN(sizes_that_overflow_are_refused_in_silence);
    RUN(bad_arguments_are_explained);
    RUN(totals_add_up);
    CHECK(umalloc_check() == 0);
}
