/* The functions of smr(9), and SMR zones, on either library. */
#include "library.h"

#include <pthread.h>
#include <stdatomic.h>

/* The size is odd, so that the word which follows an item must be aligned for itself. */
enum { SIZE = 37, MANY = 1000, DEAD = 0xdd };

static atomic_int dtors;
static void *items[MANY];

static void dtor(void *mem, int size, void *arg) {
    CHECK(size == SIZE && arg == NULL);
    memset(mem, DEAD, SIZE);
    dtors++;
}

static uma_zone_t zone_with(uint32_t flags) {
    uma_zone_t zone = uma_zcreate("route", SIZE, NULL, dtor, NULL, NULL, UMA_ALIGN_CHAR, flags);
    CHECK(zone != NULL);
    dtors = 0;
    return zone;
}

/* Allocates `count` items full of ones, and frees them all. */
static void come_and_go(uma_zone_t zone, int count) {
    for (int n = 0; n < count; n++) {
        CHECK(is_all(items[n] = uma_zalloc_smr(zone, M_NOWAIT | M_ZERO), 0, SIZE));
        memset(items[n], 1, SIZE);
    }
    for (int n = 0; n < count; n++) uma_zfree_smr(zone, items[n]);
}

static void a_reader_keeps_every_byte_of_freed_items(void) {
    uma_zone_t zone = zone_with(UMA_ZONE_SMR);
    smr_t smr = uma_zone_get_smr(zone);
    smr_enter(smr);
    smr_enter(smr);
    come_and_go(zone, MANY);
    smr_exit(smr);
    uma_zone_reclaim(zone, UMA_RECLAIM_DRAIN_CPU);
    CHECK(dtors == 0 && uma_zone_get_cur(zone) == 0);
    for (int n = 0; n < MANY; n++) CHECK(is_all(items[n], 1, SIZE));
    smr_exit(smr);
    uma_zone_reclaim(zone, UMA_RECLAIM_TRIM);
    CHECK(dtors == MANY);
    come_and_go(zone, MANY);
    CHECK(dtors == 2 * MANY);
    uma_zdestroy(zone);
    CHECK(dtors == 2 * MANY);
}

static void a_goal_waits_for_earlier_readers(void) {
    smr_t smr = smr_create("own", 0, 0);
    for (int round = 0; round < 5; round++) {
        smr_enter(smr);
        smr_seq_t goal = smr_advance(smr);
        CHECK(goal != SMR_SEQ_INVALID && !smr_poll(smr, goal, 0) && !smr_poll(smr, goal, 0));
        smr_exit(smr);
        smr_enter(smr);
        smr_poll(smr, goal, 0);
        smr_exit(smr);
        CHECK(smr_poll(smr, goal, 0));
        smr_enter(smr);
        smr_wait(smr, goal);
        smr_exit(smr);
        CHECK(smr_poll(smr, smr_advance(smr), 1));
    }
    smr_destroy(smr);
}

static void zones_share_a_context_that_lasts_as_long_as_they_do(void) {
    size_t used = umalloc_get_totals().used;
    smr_t smr = smr_create("shared", 0, 0);
    uma_zone_t first = zone_with(0), second = zone_with(UMA_ZONE_NOFREE);
    uma_zone_set_max(second, 10);
    uma_zone_set_smr(first, smr);
    uma_zone_set_smr(second, smr);
    smr_destroy(smr);
    CHECK(uma_zone_get_smr(second) == smr && uma_zone_get_max(second) == 10);
    CHECK(uma_zone_get_max(first) == 0);
    uma_zdestroy(first);
    smr_enter(smr);
    come_and_go(second, 10);
    CHECK(uma_zalloc_smr(second, M_NOWAIT) == NULL && dtors == 0);
    smr_exit(smr);
    come_and_go(second, 10);
    uma_zdestroy(second);
    CHECK(dtors == 20 && umalloc_get_totals().used == used);
}

static atomic_int inside;

static void *read_slowly(void *smr) {
    smr_enter(smr);
    inside = 1;
    while (inside == 1) usleep(100);
    usleep(20000);
    CHECK(dtors == 0);
    inside = 0;
    smr_exit(smr);
    return NULL;
}

static void each_call_that_waits_outlasts_a_reader(void) {
    smr_t smr = smr_create("slow", 0, 0);
    for (int way = 0; way < 4; way++) {
        pthread_t reader;
        uma_zone_t zone = zone_with(0);
        uma_zone_set_smr(zone, smr);
        uma_zone_set_max(zone, 1);
        CHECK(pthread_create(&reader, NULL, read_slowly, smr) == 0);
        while (!inside) usleep(100);
        come_and_go(zone, 1);
        inside = 2;
        if (way == 0) smr_synchronize(smr);
        if (way == 1) smr_wait(smr, smr_advance(smr));
        if (way == 2) uma_zfree(zone, uma_zalloc_smr(zone, M_WAITOK));
        if (way == 3) uma_zdestroy(zone), zone = NULL;
        CHECK(inside == 0 && pthread_join(reader, NULL) == 0);
        uma_zdestroy(zone);
        CHECK(dtors == (way == 2 ? 2 : 1));
    }
    smr_destroy(smr);
}

static void misuse_is_refused_with_the_reason(void) {
    uma_zone_t plain = zone_with(0), own = zone_with(UMA_ZONE_SMR);
    uma_zone_t second = uma_zsecond_create("second", NULL, NULL, NULL, NULL, own);
    smr_t smr = uma_zone_get_smr(own);
    void *item = uma_zalloc(plain, 0);
    CHECK(smr_create("lazy", 0, 1) == NULL && said("smr_create: unsupported flags 0x1"));
    CHECK(smr_create(NULL, 0, 0) == NULL && said("name") && HAS_ERRNO(EINVAL));
    CHECK(uma_zone_get_smr(plain) == NULL && uma_zone_get_smr(second) == NULL && said(""));
    CHECK(uma_zalloc_smr(plain, 0) == NULL && said("no SMR zone"));
    CHECK(uma_zalloc_smr(own, M_WAITOK | M_NOWAIT) == NULL && said("contradicts"));
    CHECK((uma_zfree_smr(plain, item), said("no SMR zone")) && uma_zone_get_cur(plain) == 1);
    CHECK((uma_zone_set_smr(plain, smr), said("already has items")));
    CHECK((uma_zone_set_smr(own, smr), said("already has a context")));
    CHECK((uma_zone_set_smr(second, smr), said("no keg of its own")));
    CHECK((uma_zone_set_smr(plain, NULL), said("context is NULL")));
    CHECK((uma_zone_set_smr(NULL, smr), said("zone is NULL")));
    CHECK((smr_destroy(smr), said("a zone's")) && (smr_exit(smr), said("in no section")));
    CHECK((smr_enter(NULL), said("smr_enter")) && (smr_synchronize(NULL), said("NULL")));
    CHECK(smr_advance(NULL) == SMR_SEQ_INVALID && said("NULL"));
    CHECK(!smr_poll(smr, SMR_SEQ_INVALID, 1) && said("not from smr_advance"));
    uma_zfree(plain, item);
    item = uma_zalloc_smr(own, 0);
    CHECK((uma_zdestroy(own), said("1 items in use")));
    uma_zfree_smr(own, item);
    uma_zfree_smr(own, NULL);
    smr_destroy(NULL);
    uma_zdestroy(second), uma_zdestroy(own), uma_zdestroy(plain);
}

static void *_Atomic route;

static void *read_and_replace(void *zone) {
    smr_t smr = uma_zone_get_smr(zone);
    for (int n = 0; n < 20000; n++) {
        void *next = memset(uma_zalloc_smr(zone, M_WAITOK), n % 100, SIZE);
        smr_enter(smr);
        unsigned char *seen = route;
        int byte = seen ? *seen : 0;
        uma_zfree_smr(zone, atomic_exchange(&route, next));
        CHECK(byte != DEAD && (seen == NULL || is_all(seen, byte, SIZE)));
        smr_exit(smr);
    }
    return NULL;
}

static void a_writer_inside_its_own_sections_is_never_refused_by_a_limit(void) {
    uma_zone_t zone = zone_with(UMA_ZONE_SMR);
    uma_zone_set_max(zone, 64);
    for (int n = 0; n < 10000; n++) {
        smr_enter(uma_zone_get_smr(zone));
        come_and_go(zone, 1);
        smr_exit(uma_zone_get_smr(zone));
    }
    uma_zdestroy(zone);
}

#ifdef KERNEL_LIBRARY
static int cpu, task;
static int this_cpu(void) { return cpu; }
static uintptr_t simulated_task(void) { return (uintptr_t)task; }
static uintptr_t this_task(void) { return (uintptr_t)pthread_self(); }

/* The newer reader moves to the older one's CPU, and leaves there. */
static void a_reader_that_moves_exposes_no_other(void) {
    uma_zone_t zone = zone_with(UMA_ZONE_SMR);
    smr_t smr = uma_zone_get_smr(zone);
    cpu = task = 1, smr_enter(smr);
    come_and_go(zone, 1);
    cpu = task = 2, smr_enter(smr);
    cpu = 1, smr_exit(smr);
    come_and_go(zone, MANY), uma_zone_reclaim(zone, UMA_RECLAIM_TRIM);
    CHECK(dtors == 0);
    cpu = 3, task = 1, smr_exit(smr);
    uma_zone_reclaim(zone, UMA_RECLAIM_TRIM);
    CHECK(dtors == MANY + 1 && said(""));
    uma_zdestroy(zone);
}

/* Replaces items while two tasks' sections overlap without a pause. Says whether a request was refused. */
static int is_refused_under_overlapping_readers(void) {
    uma_zone_t zone = uma_zcreate("busy", 4000, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, UMA_ZONE_SMR);
    smr_t smr = uma_zone_get_smr(zone);
    void *item = &item;
    task = 1, smr_enter(smr);
    for (int n = 0; n < 30000 && item != NULL; n++) {
        task = 3 - task, smr_enter(smr);
        task = 3 - task, smr_exit(smr);
        task = 3 - task, uma_zfree_smr(zone, item = uma_zalloc_smr(zone, M_NOWAIT));
    }
    CHECK(said(item ? "" : "uma_zalloc_smr: readers hold back"));
    void *others = kmalloc(16 << 20, M_NOWAIT);
    CHECK(others != NULL);
    kfree(others);
    smr_exit(smr);
    void *later = uma_zalloc_smr(zone, M_NOWAIT);
    CHECK(later != NULL);
    uma_zfree_smr(zone, later), uma_zdestroy(zone);
    return item == NULL;
}

static void readers_that_cannot_be_told_apart_leave_the_heap_to_others(void) { CHECK(is_refused_under_overlapping_readers()); }
static void tasks_that_always_overlap_do_not_stop_reuse(void) { CHECK(!is_refused_under_overlapping_readers()); }
#endif

static void threads_read_what_others_free(void) {
    pthread_t threads[4];
    uma_zone_t zone = zone_with(UMA_ZONE_SMR);
    for (int n = 0; n < 4; n++) CHECK(pthread_create(&threads[n], NULL, read_and_replace, zone) == 0);
    for (int n = 0; n < 4; n++) CHECK(pthread_join(threads[n], NULL) == 0);
    uma_zfree_smr(zone, atomic_exchange(&route, NULL));
    uma_zdestroy(zone);
    CHECK(dtors == 4 * 20000);
}

int main(void) {
    set_up();
    RUN(a_reader_keeps_every_byte_of_freed_items);
    RUN(a_goal_waits_for_earlier_readers);
    RUN(each_call_that_waits_outlasts_a_reader);
    RUN(zones_share_a_context_that_lasts_as_long_as_they_do);
    RUN(misuse_is_refused_with_the_reason);
    RUN(threads_read_what_others_free);
    RUN(a_writer_inside_its_own_sections_is_never_refused_by_a_limit);
#ifdef KERNEL_LIBRARY
    RUN(readers_that_cannot_be_told_apart_leave_the_heap_to_others);
    umalloc_set_cpu_hook(this_cpu);
    RUN(a_reader_that_moves_exposes_no_other);
    umalloc_set_task_hook(simulated_task);
    RUN(a_reader_that_moves_exposes_no_other);
    RUN(tasks_that_always_overlap_do_not_stop_reuse);
    umalloc_set_task_hook(this_task);
    RUN(threads_read_what_others_free);
#endif
    CHECK(umalloc_check() == 0 && said(""));
}
