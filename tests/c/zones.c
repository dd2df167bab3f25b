/* The functions of zone(9), on either library. */
#include "library.h"

#include <pthread.h>
#include <stdatomic.h>

enum { SIZE = 360, MANY = 1000, READY = 0x1717 };

static atomic_int ctors, dtors, inits, finis, second_inits, second_finis;
static void *last_arg;
static int last_flags, fail_ctor, fail_init;
static void *items[MANY];

static int ctor(void *mem, int size, void *arg, int flags) {
    CHECK(size == SIZE && *(int *)mem == READY);
    last_arg = arg, last_flags = flags;
    ctors += !fail_ctor;
    return fail_ctor ? ENOMEM : 0;
}

static void dtor(void *mem, int size, void *arg) {
    CHECK(size == SIZE && *(int *)mem == READY);
    last_arg = arg, dtors++;
}

static int init(void *mem, int size, int flags) {
    CHECK(size == SIZE && (flags == M_NOWAIT || flags == M_WAITOK));
    *(int *)mem = READY;
    inits += !fail_init;
    return fail_init ? ENOMEM : 0;
}

static void fini(void *mem, int size) {
    CHECK(size == SIZE && *(int *)mem == READY);
    finis++;
}

static uma_zone_t plain(const char *name, uint32_t flags) {
    uma_zone_t zone = uma_zcreate(name, SIZE, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, flags);
    CHECK(zone != NULL);
    return zone;
}

/* Allocates until `zone` refuses, or MANY, and returns how many. */
static int fill(uma_zone_t zone, int flags) {
    int count = 0;
    while (count < MANY && (items[count] = uma_zalloc(zone, flags)) != NULL) count++;
    return count;
}

static void empty(uma_zone_t zone, int count) {
    while (count > 0) uma_zfree(zone, items[--count]);
}

static void hooks_run_at_their_times_with_their_arguments(void) {
    int one, two;
    uma_zone_t zone = uma_zcreate("sockets", SIZE, ctor, dtor, init, fini, UMA_ALIGN_PTR, 0);
    void *item = uma_zalloc_arg(zone, &one, M_WAITOK);
    CHECK(item != NULL && last_arg == &one && last_flags == M_WAITOK && uma_zone_get_cur(zone) == 1);
    uma_zfree_arg(zone, item, &two);
    CHECK(last_arg == &two && ctors == 1 && dtors == 1 && inits > 0 && finis == 0);
    uma_zfree(zone, NULL);

    fail_ctor = 1;
    CHECK(uma_zalloc(zone, M_WAITOK) == NULL && dtors == 1 && uma_zone_get_cur(zone) == 0);
    fail_ctor = 0;
    uma_zone_reclaim(zone, UMA_RECLAIM_DRAIN_CPU);
    CHECK(inits == finis);
    fail_init = 1;
    CHECK(uma_zalloc(zone, M_WAITOK) == NULL && HAS_ERRNO(ENOMEM) && inits == finis);
    fail_init = 0;

    CHECK(fill(zone, M_NOWAIT) == MANY && uma_zone_get_cur(zone) == MANY);
    empty(zone, MANY);
    uma_zdestroy(zone);
    CHECK(inits == finis && ctors == dtors && said(""));
}

static void alignment_is_a_mask(void) {
    const int masks[] = {UMA_ALIGN_CHAR, UMA_ALIGN_SHORT, UMA_ALIGN_INT, UMA_ALIGN_LONG,
                         UMA_ALIGN_CACHE, 255, 4095};
    CHECK(UMA_ALIGN_CHAR == 0 && UMA_ALIGN_PTR == sizeof(void *) - 1);
    for (size_t i = 0; i < COUNT(masks); i++) {
        uma_zone_t zone = uma_zcreate("aligned", 25, NULL, NULL, NULL, NULL, masks[i], 0);
        CHECK(fill(zone, M_NOWAIT) == MANY);
        for (int n = 0; n < MANY; n++) CHECK(is_aligned(items[n], masks[i] < 0 ? 64 : masks[i] + 1));
        empty(zone, MANY);
        uma_zdestroy(zone);
    }
}

static void hints_are_accepted_and_change_nothing(void) {
    const uint32_t hints = UMA_ZONE_MAXBUCKET | UMA_ZONE_NODUMP | UMA_ZONE_VM | UMA_ZONE_MTXCLASS |
                           UMA_ZONE_NOKASAN | UMA_ZONE_CACHESPREAD | UMA_ZONE_NOTPAGE;
    uma_zone_t zone = plain("hinted", hints);
    CHECK(fill(zone, M_NOWAIT | M_NODUMP) == MANY);
    empty(zone, MANY);
    uma_zdestroy(zone);
    void *block = kmalloc(100, M_WAITOK | M_NODUMP | M_ZERO);
    CHECK(block != NULL && is_all(block, 0, 100) && (block = krealloc(block, 900, M_NODUMP)) != NULL);
    kfree(block);
    CHECK(said(""));
}

/* How many of MANY items of `size` cross a page, with the first half of them preallocated in slabs. */
static int crossing(size_t size, uint32_t flags) {
    int count = 0;
    uma_zone_t zone = uma_zcreate("cluster", size, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, flags);
    uma_prealloc(zone, MANY / 2);
    CHECK(fill(zone, M_NOWAIT) == MANY);
    for (int n = 0; n < MANY; n++) count += (uintptr_t)items[n] % 4096 + size > 4096;
    empty(zone, MANY);
    uma_zdestroy(zone);
    return count;
}

static void contiguous_items_cross_no_page(void) {
    const size_t sizes[] = {0, 1, 24, 256, 360, 1100, 2048, 2049, 4096};
    CHECK(crossing(2048, 0) > 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        CHECK(crossing(sizes[i], UMA_ZONE_CONTIG) == 0);
        CHECK(crossing(sizes[i], UMA_ZONE_CONTIG | UMA_ZONE_SMR) == 0);
    }
    CHECK(crossing(9216, UMA_ZONE_CONTIG) == MANY && said(""));
}

static void zeroing_is_by_request_or_on_import(void) {
    uma_zone_t zone = plain("zeroed", UMA_ZONE_ZINIT | UMA_ZONE_NOFREE);
    for (int round = 0; round < 2; round++) {
        CHECK(fill(zone, round ? M_ZERO : 0) == MANY);
        for (int n = 0; n < MANY; n++) {
            CHECK(is_all(items[n], 0, SIZE));
            memset(items[n], 0xee, SIZE);
        }
        empty(zone, MANY);
    }
    uma_zdestroy(zone);
}

static int init_on_zeroes(void *mem, int size, int flags) {
    CHECK(is_all(mem, 0, size) && flags == M_NOWAIT);
    return 0;
}

/* Each zone gets the memory that the one before has dirtied. */
static void new_items_are_zero_wherever_freebsd_lets_a_zone_count_on_it(void) {
    uma_zone_t bare = plain("bare", 0);
    uma_zone_t zones[] = {
        uma_zcreate("built", SIZE, NULL, NULL, init_on_zeroes, NULL, UMA_ALIGN_PTR, 0),
        uma_zsecond_create("second", NULL, NULL, init_on_zeroes, NULL, bare),
        plain("stable", UMA_ZONE_NOFREE),
    };
    for (size_t i = 0; i < COUNT(zones); i++) {
        CHECK(fill(bare, M_NOWAIT) == MANY);
        for (int n = 0; n < MANY; n++) memset(items[n], 0xee, SIZE);
        empty(bare, MANY), uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
        CHECK(fill(zones[i], M_NOWAIT) == MANY);
        for (int n = 0; n < MANY; n++) CHECK(is_all(items[n], 0, SIZE));
        empty(zones[i], MANY), uma_zdestroy(zones[i]);
    }
    uma_zdestroy(bare);
}

static void *free_one_later(void *zone) {
    usleep(20000);
    uma_zfree(zone, items[9]);
    return NULL;
}

static void a_limit_is_exact_and_a_waiter_outlasts_it(void) {
    pthread_t thread;
    uma_zone_t zone = plain("limited", 0);
    CHECK(uma_zone_get_max(zone) == 0 && uma_zone_set_max(zone, 10) == 10);
    CHECK(uma_zone_get_max(zone) == 10 && fill(zone, M_NOWAIT) == 10);
    CHECK(pthread_create(&thread, NULL, free_one_later, zone) == 0);
    void *waited = uma_zalloc(zone, M_WAITOK);
    CHECK(pthread_join(thread, NULL) == 0 && waited != NULL);
    items[9] = waited;
    empty(zone, 10);
    CHECK(uma_zone_set_max(zone, 0) == 0 && fill(zone, M_NOWAIT) == MANY);
    empty(zone, MANY);
    uma_zdestroy(zone);
}

static void a_reserve_and_preallocation_need_no_new_memory(void) {
    uma_zone_t zone = plain("reserved", UMA_ZONE_NOBUCKET);
    CHECK(uma_zalloc(zone, M_NOVM) == NULL);
    uma_zone_reserve(zone, 20);
    int ordinary = fill(zone, M_NOVM);
    empty(zone, ordinary);
    int all = fill(zone, M_NOVM | M_USE_RESERVE);
    CHECK(all == ordinary + 20);
    empty(zone, all);
    uma_prealloc(zone, MANY);
    CHECK(fill(zone, M_NOVM) == MANY);
    empty(zone, MANY);
    uma_zdestroy(zone);
}

static void reclaim_leaves_unmanaged_zones_alone(void) {
    uma_zone_t zone = uma_zcreate("own", SIZE, NULL, NULL, init, fini, 7, UMA_ZONE_UNMANAGED);
    empty(zone, fill(zone, 0));
    int before = finis;
    uma_reclaim(UMA_RECLAIM_TRIM), uma_reclaim(UMA_RECLAIM_DRAIN), uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    CHECK(finis == before && inits > finis);
    uma_zone_reclaim(zone, UMA_RECLAIM_DRAIN_CPU);
    CHECK(inits == finis);
    uma_zdestroy(zone);
}

static int second_init(void *mem, int size, int flags) {
    CHECK(size == SIZE && *(int *)mem == READY && flags != 0);
    second_inits++;
    return 0;
}

static void second_fini(void *mem, int size) {
    CHECK(size == SIZE && *(int *)mem == READY);
    second_finis++;
}

static void a_secondary_zone_builds_on_its_primarys_items(void) {
    uma_zone_t primary = uma_zcreate("mbuf", SIZE, NULL, NULL, init, fini, 63, 0);
    uma_zone_t zone = uma_zsecond_create("packet", ctor, dtor, second_init, second_fini, primary);
    CHECK(fill(zone, M_NOWAIT) == MANY && second_inits >= MANY && is_aligned(items[1], 64));
    CHECK(uma_zone_get_cur(zone) == MANY && uma_zone_get_cur(primary) == 0);
    CHECK(uma_zone_memory(zone) >= MANY * SIZE && uma_zone_memory(zone) == uma_zone_memory(primary));
    empty(zone, MANY);
    uma_zdestroy(zone);
    uma_zdestroy(primary);
    CHECK(second_inits == second_finis && inits == finis && said(""));
}

static void a_secondary_zone_is_without_buckets_if_its_primary_is(void) {
    uma_zone_t primary = plain("uncached", UMA_ZONE_NOBUCKET);
    uma_zone_t zone = uma_zsecond_create("second", NULL, NULL, init, fini, primary);
    empty(zone, fill(zone, M_NOWAIT));
    CHECK(inits == finis);
    uma_zdestroy(zone), uma_zdestroy(primary);
}

enum { FRAMES = 100 };
struct frames { int count; void *free[FRAMES]; };

static int import(void *arg, void **store, int count, int domain, int flags) {
    struct frames *frames = arg;
    int given = 0;
    CHECK(domain == UMA_ANYDOMAIN && flags == M_NOWAIT);
    while (given < count && frames->count > 0) store[given++] = frames->free[--frames->count];
    return given;
}

static void release(void *arg, void **store, int count) {
    struct frames *frames = arg;
    while (count > 0) frames->free[frames->count++] = store[--count];
}

static void a_cache_zone_never_touches_its_items_and_caches_no_more_than_told(void) {
    struct frames frames = {0};
    for (; frames.count < FRAMES; frames.count++) {
        frames.free[frames.count] = (void *)(uintptr_t)(4096 * (frames.count + 1));
    }
    uma_zone_t zone = uma_zcache_create("frames", 4096, NULL, NULL, NULL, NULL, import, release, &frames, UMA_ZONE_VM);
    uma_zone_set_maxcache(zone, 8);
    CHECK(fill(zone, M_NOWAIT) == FRAMES && frames.count == 0);
    empty(zone, FRAMES);
    CHECK(frames.count >= FRAMES - 8 && uma_zone_memory(zone) == 4096 * (size_t)(FRAMES - frames.count));
    uma_prealloc(zone, 1);
    CHECK(said("uma_prealloc"));
    uma_zdestroy(zone);
    CHECK(frames.count == FRAMES);
}

static void bad_zones_are_refused_with_the_reason(void) {
#define REFUSED(name, size, align, flags, reason) \
    CHECK(uma_zcreate(name, size, NULL, NULL, NULL, NULL, align, flags) == NULL && said(reason))
    REFUSED("numa", 8, 7, 0x20000, "uma_zcreate: unsupported flags 0x20000");
    CHECK(HAS_ERRNO(EINVAL));
    REFUSED("bytes", 8, 8, 0, "not a mask");
    REFUSED("negative", 8, -2, 0, "not a mask");
    REFUSED("strict", 8, INT32_MAX, 0, "align");
    REFUSED(NULL, 8, 7, 0, "name");
    REFUSED("huge", SIZE_MAX, 7, 0, "size");
    CHECK(HAS_ERRNO(ENOMEM));
    CHECK(uma_zsecond_create("orphan", NULL, NULL, NULL, NULL, NULL) == NULL && said("NULL"));
    CHECK(uma_zcache_create("half", 8, NULL, NULL, NULL, NULL, import, NULL, NULL, 0) == NULL);
    CHECK(said("zrelease") && uma_zalloc(NULL, 0) == NULL && said("NULL"));
    uma_zdestroy(NULL);
    CHECK(said(""));
}

static void a_zone_in_use_survives_its_destruction(void) {
    uma_zone_t zone = plain("busy", 0);
    void *item = uma_zalloc(zone, 0);
    uma_zdestroy(zone);
    CHECK(said("1 items in use") && fill(zone, 0) == MANY);
    uma_zone_reserve(zone, -1);
    CHECK(said("negative") && uma_zalloc(zone, 0x8000) == NULL && said("0x8000"));
    empty(zone, MANY);
    uma_zfree(zone, item);
    uma_zdestroy(zone);
    CHECK(said(""));
}

static void *reclaim_all(void *unused) { return uma_reclaim(UMA_RECLAIM_DRAIN_CPU), unused; }

static atomic_int stalled;

static void stalling_fini(void *mem, int size) {
    if (stalled++ == 0) usleep(300000);
    fini(mem, size);
}

static void destruction_waits_for_a_reclaim_in_its_hooks(void) {
    pthread_t thread;
    uma_zone_t zone = uma_zcreate("slow", SIZE, NULL, NULL, init, stalling_fini, 7, 0);
    uma_prealloc(zone, MANY);
    CHECK(pthread_create(&thread, NULL, reclaim_all, NULL) == 0);
    while (!stalled) usleep(1000);
    uma_zdestroy(zone);
    CHECK(inits == finis && pthread_join(thread, NULL) == 0);
}

static void count_rows(void *rows, const char *line) {
    CHECK(line[strlen(line) - 1] == '\n');
    *(int *)rows += strstr(line, "passing name") != NULL;
}

static void the_table_has_copies_of_the_names(void) {
    uma_zone_t zones[200];
    char name[32];
    int rows = 0;
    for (size_t i = 0; i < COUNT(zones); i++) {
        sprintf(name, "passing name %zu", i);
        zones[i] = plain(name, 0);
    }
    name[0] = 0;
    umalloc_print_stats(count_rows, &rows);
    CHECK(rows == COUNT(zones));
    for (size_t i = 0; i < COUNT(zones); i++) uma_zdestroy(zones[i]);
}

static void *trade(void *zone) {
    static void *_Atomic traded[64];
    for (int round = 0; round < 20000; round++) {
        void *item = memset(uma_zalloc(zone, M_WAITOK), round, SIZE);
        unsigned char *taken = atomic_exchange(&traded[round % 64], item);
        CHECK(taken == NULL || is_all(taken, taken[0], SIZE));
        uma_zfree(zone, taken);
        if (round % 5000 == 0) uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    }
    for (int n = 0; n < 64; n++) uma_zfree(zone, atomic_exchange(&traded[n], NULL));
    return NULL;
}

static void threads_trade_items(void) {
    pthread_t threads[4];
    uma_zone_t zone = plain("traded", 0);
    for (int n = 0; n < 4; n++) CHECK(pthread_create(&threads[n], NULL, trade, zone) == 0);
    for (int n = 0; n < 4; n++) CHECK(pthread_join(threads[n], NULL) == 0);
    CHECK(uma_zone_get_cur(zone) == 0);
    uma_zdestroy(zone);
}

int main(void) {
    set_up();
    RUN(hooks_run_at_their_times_with_their_arguments);
    RUN(alignment_is_a_mask);
    RUN(hints_are_accepted_and_change_nothing);
    RUN(contiguous_items_cross_no_page);
    RUN(zeroing_is_by_request_or_on_import);
    RUN(new_items_are_zero_wherever_freebsd_lets_a_zone_count_on_it);
    RUN(a_limit_is_exact_and_a_waiter_outlasts_it);
    RUN(a_reserve_and_preallocation_need_no_new_memory);
    RUN(reclaim_leaves_unmanaged_zones_alone);
    RUN(a_secondary_zone_builds_on_its_primarys_items);
    RUN(a_secondary_zone_is_without_buckets_if_its_primary_is);
    RUN(a_cache_zone_never_touches_its_items_and_caches_no_more_than_told);
    RUN(bad_zones_are_refused_with_the_reason);
    RUN(a_zone_in_use_survives_its_destruction);
    RUN(destruction_waits_for_a_reclaim_in_its_hooks);
    RUN(the_table_has_copies_of_the_names);
    RUN(threads_trade_items);
    CHECK(umalloc_check() == 0 && said(""));
}
