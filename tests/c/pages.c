/* A zone's own page supplier, on any library. */
#include "library.h"

#include <pthread.h>
#include <stdatomic.h>

enum { PAGE = 4096, PAGES = 2048, SIZE = 360, MANY = 1000 };

static _Alignas(PAGE) char pool[PAGES][PAGE];
/* What was lent from each page on. */
static struct { size_t size; uint8_t flag; } loans[PAGES];
static size_t next_page, lent, longest;
static int refusals, flags_vary;
static uma_zone_t asker;
static void *items[MANY];

static void *allocf(uma_zone_t zone, size_t size, int domain, uint8_t *pflag, int wait) {
    CHECK(size > 0 && size % PAGE == 0 && domain == UMA_ANYDOMAIN && wait == M_NOWAIT);
    asker = zone;
    if (size > longest || size / PAGE > PAGES - next_page || (refusals > 0 && refusals--)) return NULL;
    size_t first = next_page;
    loans[first].size = size;
    loans[first].flag = *pflag = flags_vary ? (uint8_t)(first % 3) : UMA_SLAB_PRIV;
    next_page += size / PAGE, lent += size;
    kfree(kmalloc(100, M_NOWAIT));
    return memset(pool[first], 0xee, size);
}

static void freef(void *mem, size_t size, uint8_t pflag) {
    size_t first = (size_t)((char *)mem - pool[0]) / PAGE;
    CHECK(mem == pool[first] && loans[first].size == size && loans[first].flag == pflag);
    loans[first].size = 0, lent -= size;
    memset(mem, 0xee, size);
}

static uma_zone_t supplied(size_t size, uint32_t flags, uma_free free_pages) {
    CHECK(lent == 0);
    next_page = 0, longest = SIZE_MAX, flags_vary = 0;
    uma_zone_t zone = uma_zcreate("dma", size, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, flags);
    uma_zone_set_allocf(zone, allocf);
    if (free_pages) uma_zone_set_freef(zone, free_pages);
    CHECK(zone != NULL && lent == 0 && said(""));
    return zone;
}

/* Takes `count` items of `size`, which must all lie in the pool, and frees them. */
static void cycle(uma_zone_t zone, size_t size, int count, int flags) {
    for (int n = 0; n < count; n++) {
        items[n] = uma_zalloc(zone, flags);
        CHECK((uintptr_t)items[n] - (uintptr_t)pool <= sizeof pool - size);
        memset(items[n], n, size);
    }
    CHECK(uma_zone_memory(zone) <= lent && umalloc_check() == 0);
    for (int n = 0; n < count; n++) {
        CHECK(is_all(items[n], n & 0xff, size));
        uma_zfree(zone, items[n]);
    }
}

static void items_come_from_the_supplier_and_all_pages_go_back(void) {
    const size_t sizes[] = {SIZE, 2048, 9216, 300000};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        uma_zone_t zone = supplied(sizes[i], UMA_ZONE_CONTIG, freef);
        cycle(zone, sizes[i], sizes[i] == SIZE ? MANY : 600000 / (int)sizes[i], M_NOWAIT);
        CHECK(asker == zone);
        uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
        CHECK(lent == 0);
        cycle(zone, sizes[i], 1, M_NOWAIT);
        uma_zdestroy(zone);
    }
}

static void single_pages_will_do_and_each_keeps_its_flag(void) {
    uma_zone_t zone = supplied(SIZE, 0, freef);
    longest = PAGE, flags_vary = 1;
    cycle(zone, SIZE, MANY, M_NOWAIT);
    uma_zdestroy(zone);
}

static void a_refusal_fails_a_request_or_makes_it_wait(void) {
    uma_zone_t zone = supplied(SIZE, 0, freef);
    longest = 0;
    CHECK(uma_zalloc(zone, M_NOWAIT) == NULL && said(""));
    longest = SIZE_MAX, refusals = 30;
    cycle(zone, SIZE, 1, M_WAITOK);
    CHECK(refusals == 0);
    uma_zdestroy(zone);
}

static void without_freef_pages_are_used_again(void) {
    uma_zone_t zone = supplied(SIZE, 0, NULL);
    cycle(zone, SIZE, MANY, M_NOWAIT);
    size_t first_lap = lent;
    for (int lap = 0; lap < 20; lap++) {
        uma_zone_reclaim(zone, UMA_RECLAIM_DRAIN_CPU);
        cycle(zone, SIZE, MANY, M_NOWAIT);
    }
    CHECK(lent <= 2 * first_lap);
    uma_zone_reclaim(zone, UMA_RECLAIM_DRAIN_CPU);
    uma_zone_set_freef(zone, freef);
    CHECK(lent == 0);
    uma_zdestroy(zone);
}

static void limits_reserves_and_smr_work_on_supplied_pages(void) {
    smr_t smr = smr_create("readers", 0, 0);
    uma_zone_t zone = supplied(SIZE, UMA_ZONE_NOFREE, freef);
    uma_zone_set_max(zone, 100), uma_zone_set_smr(zone, smr), uma_zone_reserve(zone, 20);
    CHECK(uma_zone_get_max(zone) == 100 && uma_zone_get_smr(zone) == smr && lent > 0 && said(""));
    longest = 0;
    cycle(zone, SIZE, 20, M_USE_RESERVE);
    uma_zfree_smr(zone, uma_zalloc_smr(zone, M_USE_RESERVE));
    uma_zdestroy(zone), smr_destroy(smr);
}

static void the_calls_that_set_a_zone_up_come_in_any_order(void) {
    smr_t smr = smr_create("readers", 0, 0);
    for (int first = 0; first < 10; first++) {
        next_page = 0, longest = SIZE_MAX;
        uma_zone_t zone = uma_zcreate("dma", SIZE, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, first < 5 ? 0 : UMA_ZONE_NOFREE);
        for (int call = first; call < first + 5; call++) {
            if (call % 5 == 0) uma_zone_reserve(zone, 20);
            if (call % 5 == 1) uma_prealloc(zone, 200);
            if (call % 5 == 2) uma_zone_set_freef(zone, freef);
            if (call % 5 == 3) uma_zone_set_allocf(zone, allocf);
            if (call % 5 == 4) uma_zone_set_smr(zone, smr);
        }
        longest = 0;
        cycle(zone, SIZE, 200, M_NOVM | M_USE_RESERVE);
        uma_zdestroy(zone);
        CHECK(lent == 0 && said(""));
    }
    smr_destroy(smr);
}

static void a_secondary_zone_keeps_the_supplier_of_a_destroyed_primary(void) {
    uma_zone_t primary = supplied(SIZE, 0, freef);
    uma_zone_t zone = uma_zsecond_create("packet", NULL, NULL, NULL, NULL, primary);
    cycle(zone, SIZE, 10, M_NOWAIT);
    CHECK(asker == primary);
    uma_zdestroy(primary);
    cycle(zone, SIZE, MANY, M_NOWAIT);
    CHECK(asker == NULL);
    uma_zdestroy(zone);
}

static atomic_int is_in_freef;

static void slow_freef(void *mem, size_t size, uint8_t pflag) {
    is_in_freef = 1;
    usleep(100000);
    freef(mem, size, pflag);
}

static void *reclaim(void *unused) { return uma_reclaim(UMA_RECLAIM_DRAIN_CPU), unused; }

/* uma_zone_set_smr puts a new zone behind the handle. A reclaim at the old one still uses the supplier. */
static void no_reclaim_outlasts_the_supplier_of_a_replaced_zone(void) {
    pthread_t thread;
    smr_t smr = smr_create("readers", 0, 0);
    uma_zone_t zone = supplied(SIZE, 0, slow_freef);
    cycle(zone, SIZE, 1, M_NOWAIT);
    CHECK(pthread_create(&thread, NULL, reclaim, NULL) == 0);
    while (!is_in_freef) usleep(100);
    uma_zone_set_smr(zone, smr);
    uma_zdestroy(zone);
    CHECK(lent == 0 && said("") && pthread_join(thread, NULL) == 0);
    smr_destroy(smr);
}

static void a_late_or_bad_supplier_is_refused(void) {
    uma_zone_t zone = uma_zcreate("plain", SIZE, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    CHECK((uma_zone_set_allocf(NULL, allocf), said("the zone is NULL")));
    CHECK((uma_zone_set_allocf(zone, NULL), said("allocf is NULL")));
    uma_zone_t second = uma_zsecond_create("second", NULL, NULL, NULL, NULL, zone);
    CHECK((uma_zone_set_allocf(zone, allocf), said("already has a secondary zone")));
    CHECK((uma_zone_set_allocf(second, allocf), said("no keg of its own")));
    uma_zdestroy(second);
    void *item = uma_zalloc(zone, 0);
    CHECK((uma_zone_set_allocf(zone, allocf), said("already has items")));
    CHECK((uma_zone_set_freef(zone, freef), said("already has items")));
    uma_zfree(zone, item), uma_zdestroy(zone);

    zone = uma_zcreate("stable", SIZE, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, UMA_ZONE_NOFREE);
    uma_zfree(zone, uma_zalloc(zone, 0));
    CHECK((uma_zone_set_allocf(zone, allocf), said("already has items")));
    uma_zdestroy(zone);

    /* A supplier that cannot fill the reserve leaves the old one in place. */
    zone = uma_zcreate("reserved", SIZE, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    uma_zone_reserve(zone, 1), longest = 0;
    CHECK((uma_zone_set_allocf(zone, allocf), said("uma_zone_set_allocf: out of memory")));
    CHECK((item = uma_zalloc(zone, M_NOVM | M_USE_RESERVE)) != NULL);
    uma_zfree(zone, item), uma_zdestroy(zone);

    zone = supplied(SIZE, 0, freef);
    CHECK((uma_zone_set_allocf(zone, allocf), said("already has an allocf")));
    CHECK((uma_zone_set_freef(zone, NULL), said("freef is NULL")));
    cycle(zone, SIZE, 1, M_NOWAIT);
    uma_zdestroy(zone);
}

int main(void) {
    set_up();
    RUN(items_come_from_the_supplier_and_all_pages_go_back);
    RUN(single_pages_will_do_and_each_keeps_its_flag);
    RUN(a_refusal_fails_a_request_or_makes_it_wait);
    RUN(without_freef_pages_are_used_again);
    RUN(limits_reserves_and_smr_work_on_supplied_pages);
    RUN(the_calls_that_set_a_zone_up_come_in_any_order);
    RUN(a_secondary_zone_keeps_the_supplier_of_a_destroyed_primary);
    RUN(no_reclaim_outlasts_the_supplier_of_a_replaced_zone);
    RUN(a_late_or_bad_supplier_is_refused);
    CHECK(lent == 0 && umalloc_check() == 0 && said(""));
}
