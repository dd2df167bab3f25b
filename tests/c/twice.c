/* What each build catches of a double free: see docs/debugging.md and docs/c.md. Each case runs in a child. */
#include "library.h"

#define IS_BUILD(name) (strcmp(BUILD, name) == 0)

static uma_zone_t zone;

static void free_a_large_block_twice(void) {
    void *block = kmalloc(200000, 0);
    kfree(block), kfree(block);
}

static void *take_block(void) { return kmalloc(64, 0); }
static void *take_item(void) { return uma_zalloc(zone, 0); }
static void give_item(void *item) { uma_zfree(zone, item); }
static void give_item_later(void *item) { uma_zfree_smr(zone, item); }

static void *(*take)(void);
static void (*give)(void *);

static void free_twice_in_a_row(void) {
    void *first = take();
    take();
    give(first), give(first);
}

static void free_twice_around_another(void) {
    void *held[40];
    for (size_t n = 0; n < COUNT(held); n++) held[n] = take();
    give(held[0]), give(held[2]), give(held[0]);
}

static void free_twice_around_another_and_reclaim(void) { free_twice_around_another(), uma_reclaim(UMA_RECLAIM_DRAIN_CPU); }

/* Whether `work` ends in a report of a bad free. Otherwise it must end well, and in silence. */
static int is_caught(void (*work)(void)) {
    int status = in_child(work);
    CHECK(WIFSIGNALED(status) ? said("double free") : status == 0 && said(""));
    return WIFSIGNALED(status);
}

static void each_build_catches_what_the_manual_says(void) {
    CHECK(is_caught(free_a_large_block_twice));
    take = take_block, give = kfree;
    CHECK(is_caught(free_twice_in_a_row));
    CHECK(is_caught(free_twice_around_another) == (IS_BUILD("debug") || IS_BUILD("none")));
    CHECK(is_caught(free_twice_around_another_and_reclaim));
    take = take_item, give = give_item;
    zone = uma_zcreate("cached", 64, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    CHECK(is_caught(free_twice_in_a_row));
    CHECK(is_caught(free_twice_around_another) == IS_BUILD("debug"));
    CHECK(is_caught(free_twice_around_another_and_reclaim));
    zone = uma_zcreate("uncached", 64, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, UMA_ZONE_NOBUCKET);
    CHECK(is_caught(free_twice_in_a_row) && is_caught(free_twice_around_another));
    zone = uma_zcreate("deferred", 64, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, UMA_ZONE_SMR);
    give = give_item_later;
    CHECK(is_caught(free_twice_in_a_row));
}

#ifdef KERNEL_LIBRARY
static int cpu(void) { return 0; }
#endif

int main(void) {
    set_up();
#ifdef KERNEL_LIBRARY
    if (IS_BUILD("pinned")) CHECK(umalloc_set_pinning(cpu, NULL, NULL, NULL) == 0);
#endif
    RUN(each_build_catches_what_the_manual_says);
}
