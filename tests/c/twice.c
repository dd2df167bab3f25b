/* What each build catches of a double free: the table in docs/c.md. Each case runs in a child. */
#include "library.h"

#define IS_BUILD(name) (strcmp(BUILD, name) == 0)

static uma_zone_t zone;

static void free_a_large_block_twice(void) {
    void *block = kmalloc(200000, 0);
    kfree(block), kfree(block);
}

static void free_a_small_block_twice(void) {
    void *block = kmalloc(64, 0);
    /* This one keeps the slab. */
    kmalloc(64, 0);
    kfree(block), kfree(block);
}

static void free_an_item_twice(void) {
    void *item = uma_zalloc(zone, 0);
    uma_zalloc(zone, 0);
    uma_zfree(zone, item), uma_zfree(zone, item);
}

static void free_a_small_block_twice_and_get_it_twice(void) {
    free_a_small_block_twice();
    CHECK(kmalloc(64, 0) == kmalloc(64, 0));
}

static void free_a_small_block_twice_and_reclaim(void) { free_a_small_block_twice(), uma_reclaim(UMA_RECLAIM_DRAIN_CPU); }
static void free_an_item_twice_and_reclaim(void) { free_an_item_twice(), uma_reclaim(UMA_RECLAIM_DRAIN_CPU); }

/* Whether `work` ends in a report of a bad free. Otherwise it must end well, and in silence. */
static int is_caught(void (*work)(void)) {
    int status = in_child(work);
    CHECK(WIFSIGNALED(status) ? said("double free") : status == 0 && said(""));
    return WIFSIGNALED(status);
}

static void each_build_catches_what_the_manual_says(void) {
    CHECK(is_caught(free_a_large_block_twice));
    CHECK(is_caught(free_a_small_block_twice_and_get_it_twice) == (IS_BUILD("debug") || IS_BUILD("none")));
    CHECK(is_caught(free_a_small_block_twice_and_reclaim));
    zone = uma_zcreate("cached", 64, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    CHECK(is_caught(free_an_item_twice) == IS_BUILD("debug"));
    CHECK(is_caught(free_an_item_twice_and_reclaim));
    zone = uma_zcreate("uncached", 64, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, UMA_ZONE_NOBUCKET);
    CHECK(is_caught(free_an_item_twice));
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
