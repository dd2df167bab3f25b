/* Regions and hooks, which only libumalloc.a has. Each test gets a new heap, in a child. */
#include "library.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

static _Alignas(4096) char memory[1 << 20];

static void regions_are_added_extended_and_refused(void) {
    CHECK(kmalloc(1, 0) == NULL);
    CHECK(umalloc_add_region(NULL, 4096) == -1 && said("address 0"));
    CHECK(umalloc_add_region(memory, 8) == -1 && said("too small"));
    CHECK(umalloc_add_region(memory, 4096) == 0 && kmalloc(100, 0) != NULL);
    CHECK(umalloc_add_region(memory + 2048, 4096) == -1 && said("overlaps"));
    CHECK(umalloc_extend_region(memory + 8192, 4096) == -1 && said("no added region ends"));
    CHECK(kmalloc(50000, 0) == NULL && umalloc_extend_region(memory + 4096, 60000) == 0);
    CHECK(kmalloc(50000, 0) != NULL && umalloc_check() == 0);
}

static int masked, masks;
static size_t lent;

static size_t mask(void) { return masks++, (size_t)masked++; }
static void restore(size_t state) { CHECK((size_t)--masked == state); }

static void *acquire(size_t size) {
    CHECK(masked == 0 && size % 4096 == 0);
    lent += size;
    return malloc(size);
}

static void release(void *chunk, size_t size) {
    CHECK(masked == 0);
    lent -= size;
    free(chunk);
}

static void a_source_is_called_unmasked_and_gets_everything_back(void) {
    void *blocks[1000];
    CHECK(umalloc_set_interrupt_hooks(mask, NULL) == -1 && said("NULL"));
    CHECK(umalloc_set_source(NULL, release) == -1 && said("NULL"));
    CHECK(umalloc_set_interrupt_hooks(mask, restore) == 0 && umalloc_set_source(acquire, release) == 0);
    CHECK(umalloc_set_source(acquire, release) == -1 && said("already"));
    for (size_t i = 0; i < COUNT(blocks); i++) CHECK((blocks[i] = kmalloc(i * 9, M_WAITOK)) != NULL);
    CHECK(lent == umalloc_get_totals().total && masks > 0);
    for (size_t i = 0; i < COUNT(blocks); i++) kfree(blocks[i]);
    uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    CHECK(lent == 0 && masked == 0);
}

/* A handler that has interrupted the lock's holder could not take it. */
static void a_zeroing_hit_takes_no_lock(void) {
    CHECK(umalloc_add_region(memory, sizeof memory) == 0 && umalloc_set_interrupt_hooks(mask, restore) == 0);
    CHECK(kmalloc(60, M_NOWAIT) != NULL && kmalloc(60, M_NOWAIT) != NULL);
    int before = masks;
    void *blocks[] = {kmalloc(60, M_NORECLAIM | M_ZERO), kcalloc(6, 10, M_NORECLAIM)};
    CHECK(masks == before && is_all(blocks[0], 0, ksize(blocks[0])) && is_all(blocks[1], 0, ksize(blocks[1])));
}

static void source_flags_are_checked(void) {
    CHECK(umalloc_set_source_with_flags(acquire, release, 0x40) == -1 && said("unsupported flags 0x40"));
    CHECK(umalloc_set_source_with_flags(acquire, NULL, UMALLOC_SOURCE_NEVER_USES_HEAP) == -1 && said("NULL"));
    CHECK(umalloc_set_source_with_flags(NULL, NULL, UMALLOC_SOURCE_CONTIGUOUS) == -1 && said("NULL"));
    CHECK(kmalloc(1, 0) == NULL && umalloc_set_source_with_flags(acquire, release, 0) == 0);
    CHECK(umalloc_set_source(acquire, release) == -1 && said("already") && kmalloc(1, 0) != NULL);
}

/* Lends `memory` from its start, as sbrk would. */
static void *advance(size_t size) {
    if (size > sizeof memory - lent) return NULL;
    lent += size;
    return memory + lent - size;
}

static void contiguous_chunks_join_and_stay(void) {
    CHECK(umalloc_set_source_with_flags(advance, NULL, UMALLOC_SOURCE_CONTIGUOUS) == 0);
    char *block = NULL;
    for (size_t size = 10000; size <= 400000; size += 10000) {
        CHECK((block = krealloc(block, size, 0)) != NULL && is_all(block, 7, size - 10000));
        memset(block + size - 10000, 7, 10000);
    }
    kfree(block);
    uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    CHECK(kmalloc(900000, 0) != NULL && umalloc_get_totals().total == lent && umalloc_check() == 0);
}

enum { TASKS = 4, STACK = 16 << 10 };
static atomic_int arrived;

/* Lends nothing until every task is in here, or 10 s have passed. */
static void *acquire_together(size_t size) {
    arrived++;
    for (int naps = 0; arrived < TASKS && naps < 10000; naps++) usleep(1000);
    return malloc(size);
}

static void release_quietly(void *chunk, size_t size) { (void)size, free(chunk); }
static void *allocate(void *unused) { return (void)unused, kmalloc(200000, M_NOWAIT); }

/* With no CPU or task number, calls from stacks this close would otherwise look nested. */
static void tasks_meet_in_a_source_that_never_uses_the_heap(void) {
    pthread_t tasks[TASKS];
    pthread_attr_t where;
    void *block;
    CHECK(umalloc_set_source_with_flags(acquire_together, release_quietly, UMALLOC_SOURCE_NEVER_USES_HEAP) == 0);
    CHECK(pthread_attr_init(&where) == 0);
    for (int n = TASKS - 1; n >= 0; n--) {
        CHECK(pthread_attr_setstack(&where, memory + n * STACK, STACK) == 0);
        CHECK(pthread_create(&tasks[n], &where, allocate, NULL) == 0);
        for (int naps = 0; arrived < TASKS - n && naps < 2000; naps++) usleep(1000);
    }
    for (int n = 0; n < TASKS; n++) CHECK(pthread_join(tasks[n], &block) == 0 && block != NULL);
}

static int finis;
static void count_fini(void *item, int size) { (void)item, (void)size, finis++; }

static void a_request_without_reclaim_calls_no_hook_and_no_source(void) {
    const int flags = M_NOWAIT | M_NORECLAIM;
    void *items[600], *block;
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    uma_zone_t idle = uma_zcreate("idle", 1000, NULL, NULL, NULL, count_fini, UMA_ALIGN_PTR, 0);
    uma_zone_t busy = uma_zcreate("busy", 20000, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    CHECK((block = kmalloc(100, flags)) != NULL && umalloc_set_source(acquire, release) == 0);
    memset(block, 7, 100);
    for (size_t i = 0; i < COUNT(items); i++) CHECK((items[i] = uma_zalloc(idle, M_NOWAIT)) != NULL);
    for (size_t i = 0; i < COUNT(items); i++) uma_zfree(idle, items[i]);

    size_t was_lent = lent;
    int served = finis = 0;
    while (uma_zalloc(busy, flags) != NULL) CHECK(++served < 60);
    CHECK(kmalloc(900000, flags) == NULL && kmalloc_aligned(900000, 4096, flags) == NULL);
    CHECK(kcalloc(900, 1000, flags) == NULL && krealloc(block, 900000, flags) == NULL);
    CHECK(krealloc(NULL, 900000, flags) == NULL && is_all(block, 7, 100));
    CHECK(served > 0 && finis == 0 && lent == was_lent && said(""));
    CHECK(kmalloc(900000, M_NOWAIT) != NULL && lent > was_lent);
}

static int init_flags;
static int note_flags(void *item, int size, int flags) { return (void)item, (void)size, init_flags = flags, 0; }

static void a_request_without_reclaim_uses_free_memory_and_tells_init(void) {
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    char *block = kmalloc(100, M_NORECLAIM | M_ZERO);
    CHECK(block != NULL && is_all(block, 0, 100));
    memset(block, 7, 100);
    CHECK((block = krealloc(block, 100000, M_NORECLAIM | M_ZERO)) != NULL);
    CHECK(is_all(block, 7, 100) && is_all(block + 100, 0, 100000 - 100));

    uma_zone_t zone = uma_zcreate("built", 64, NULL, NULL, note_flags, NULL, UMA_ALIGN_PTR, 0);
    CHECK(uma_zalloc(zone, M_NORECLAIM) != NULL && init_flags == (M_NOWAIT | M_NORECLAIM));
    CHECK(uma_zalloc(zone, M_NOWAIT) != NULL && init_flags == M_NOWAIT);
    CHECK(said("") && umalloc_check() == 0);
}

static void a_request_without_reclaim_leaves_other_zones_their_items(void) {
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    uma_zone_t idle = uma_zcreate("idle", 4000, NULL, NULL, NULL, count_fini, UMA_ALIGN_PTR, 0);
    uma_zone_t busy = uma_zcreate("busy", 4000, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    uma_zfree(idle, uma_zalloc(idle, M_NOWAIT));
    while (uma_zalloc(busy, M_NORECLAIM) != NULL) {}
    CHECK(finis == 0 && uma_zalloc(busy, M_NOWAIT) != NULL && finis > 0);
}

static void shrinking_never_fails_in_a_full_heap(void) {
    const size_t sizes[][2] = {{500000, 4096}, {100000, 2000}, {20000, 4000}, {256, 100}, {48, 1}};
    const int flags[] = {M_NOWAIT, M_WAITOK, M_ZERO, M_NORECLAIM};
    static _Alignas(4096) char more[3 << 20];
    char *blocks[COUNT(sizes)][COUNT(flags)];
    CHECK(umalloc_add_region(more, sizeof more) == 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (size_t f = 0; f < COUNT(flags); f++) {
            CHECK((blocks[i][f] = kmalloc(sizes[i][0], 0)) != NULL);
            memset(blocks[i][f], 7, sizes[i][0]);
        }
    }
    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (size_t f = 0; f < COUNT(flags); f++) {
            for (size_t size = 1 << 20; size > 0; size /= 2) {
                while (kmalloc(size, 0) != NULL) {}
            }
            size_t new = sizes[i][1];
            char *block = krealloc(blocks[i][f], new, flags[f]);
            CHECK(is_aligned(block, 16) && ksize(block) >= new && is_all(block, 7, new));
            CHECK(flags[f] != M_ZERO || is_all(block + new, 0, ksize(block) - new));
            blocks[i][f] = block;
        }
    }
    CHECK(umalloc_check() == 0);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        for (size_t f = 0; f < COUNT(flags); f++) kfree(blocks[i][f]);
    }
    uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    CHECK(umalloc_check() == 0);
}

static int this_cpu;
static int cpu(void) { return this_cpu; }
static size_t task(void) { return 1; }

static void each_cpu_has_a_cache_and_any_number_is_safe(void) {
    const int odd[] = {-1, 63, 64, INT32_MAX, INT32_MIN};
    umalloc_set_cpu_hook(cpu), umalloc_set_task_hook(task);
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    void *first = kmalloc(64, 0);
    kfree(first);
    this_cpu = 1;
    CHECK(kmalloc(64, 0) != first);
    this_cpu = 0;
    CHECK(kmalloc(64, 0) == first);
    size_t metadata = umalloc_get_totals().metadata;
    umalloc_flush_this_cpu();
    CHECK(umalloc_get_totals().metadata < metadata);
    for (size_t i = 0; i < COUNT(odd); i++) {
        this_cpu = odd[i];
        CHECK((first = krealloc(first, 100 * (i + 1), 0)) != NULL);
    }
    CHECK(umalloc_check() == 0);
}

static void *hoard;
static int give_up_hoard(void) { return kfree(hoard), hoard = NULL, 1; }

static void a_waiting_request_gets_what_is_freed_meanwhile(void) {
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    umalloc_set_wait_hook(give_up_hoard);
    hoard = kmalloc(600000, 0);
    CHECK(kmalloc(600000, M_NOWAIT) == NULL && kmalloc(600000, M_WAITOK) != NULL && hoard == NULL);
}

static int waits;
static int count_wait(void) { return ++waits; }
static void *acquire_late(size_t size) { return waits < 3 ? NULL : acquire(size); }

static void a_waiting_request_outlasts_an_empty_source(void) {
    umalloc_set_wait_hook(count_wait);
    CHECK(umalloc_set_source(acquire_late, release) == 0 && kmalloc(32768, M_WAITOK) != NULL && waits == 3);
}

static void a_request_that_no_region_holds_does_not_wait(void) {
    CHECK(umalloc_add_region(memory, 500000) == 0 && umalloc_add_region(memory + 500000, 500000) == 0);
    CHECK(kmalloc(499000, M_WAITOK) == NULL && kmalloc(480000, M_WAITOK) != NULL);
}

static void leave_if_it_cannot_wait(const char *report) { _exit(!strstr(report, "cannot wait")); }

static void waiting_without_a_hook_is_fatal(void) {
    umalloc_set_fatal_hook(leave_if_it_cannot_wait);
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    kmalloc(600000, M_WAITOK), kmalloc(600000, M_WAITOK);
    CHECK(!"the request returned");
}

static void a_diagnosis_names_the_cause_and_the_largest_zones(void) {
    void *blocks[30];
    size_t count = 0;
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    uma_zone_t zone = uma_zcreate("inode", 600, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    for (int n = 0; n < 100; n++) CHECK(uma_zalloc(zone, 0) != NULL);
    CHECK(umalloc_diagnose(100000, 16, NULL, NULL) == UMALLOC_CAUSE_AVAILABLE && said(""));
    CHECK(umalloc_diagnose(2 << 20, 16, print_to_stderr, NULL) == UMALLOC_CAUSE_OUT_OF_MEMORY && said("zone inode"));
    CHECK(umalloc_diagnose(SIZE_MAX, 16, print_to_stderr, NULL) == UMALLOC_CAUSE_OUT_OF_MEMORY && said("so large"));
    CHECK(umalloc_diagnose(100000, (size_t)1 << 46, NULL, NULL) == UMALLOC_CAUSE_ALIGNMENT);
    CHECK(umalloc_diagnose(8, 3, print_to_stderr, NULL) == -1 && said("power of two"));

    while (count < COUNT(blocks) && (blocks[count] = kmalloc(40000, 0)) != NULL) count++;
    for (size_t i = 0; i < count; i += 2) kfree(blocks[i]);
    CHECK(kmalloc(200000, 0) == NULL);
    CHECK(umalloc_diagnose(200000, 16, print_to_stderr, NULL) == UMALLOC_CAUSE_FRAGMENTED && said("long enough"));

    CHECK(umalloc_set_source(acquire_late, release) == 0 && kmalloc(2 << 20, M_NORECLAIM) == NULL);
    CHECK(umalloc_diagnose(2 << 20, 16, NULL, NULL) == UMALLOC_CAUSE_NOT_RECLAIMED && kmalloc(2 << 20, 0) == NULL);
    CHECK(umalloc_diagnose(2 << 20, 16, NULL, NULL) == UMALLOC_CAUSE_SOURCE_REFUSED);
}

/* Stands for a panic in an interrupt that came just as the heap opened a lock. */
static void diagnose_on_restoring(size_t state) {
    static int is_inside;
    (void)state;
    if (is_inside) return;
    is_inside = 1;
    CHECK(umalloc_diagnose(2 << 20, 16, NULL, NULL) == UMALLOC_CAUSE_OUT_OF_MEMORY);
    is_inside = 0;
}

static void a_diagnosis_may_interrupt_the_heap(void) {
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    CHECK(umalloc_set_interrupt_hooks(mask, diagnose_on_restoring) == 0);
    kfree(kmalloc(100, 0));
    uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    CHECK(masks > 0);
}

static void the_hinted_archive_cannot_pin(void) {
    CHECK(umalloc_set_pinning(cpu, NULL, NULL, NULL) == -1 && said("--guard pinned"));
}

static void free_twice(void) {
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
    void *block = kmalloc(200000, 0);
    kfree(block), kfree(block);
}

static void a_fault_without_a_hook_is_printed_and_traps(void) {
    int status = in_child(free_twice);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGILL && said("double free"));
}

int main(void) {
    umalloc_set_print_hook(print_to_stderr, NULL);
    RUN_FRESH(regions_are_added_extended_and_refused);
    RUN_FRESH(a_source_is_called_unmasked_and_gets_everything_back);
    RUN_FRESH(a_zeroing_hit_takes_no_lock);
    RUN_FRESH(source_flags_are_checked);
    RUN_FRESH(contiguous_chunks_join_and_stay);
    RUN_FRESH(tasks_meet_in_a_source_that_never_uses_the_heap);
    RUN_FRESH(a_request_without_reclaim_calls_no_hook_and_no_source);
    RUN_FRESH(a_request_without_reclaim_uses_free_memory_and_tells_init);
    RUN_FRESH(a_request_without_reclaim_leaves_other_zones_their_items);
    RUN_FRESH(shrinking_never_fails_in_a_full_heap);
    RUN_FRESH(each_cpu_has_a_cache_and_any_number_is_safe);
    RUN_FRESH(a_waiting_request_gets_what_is_freed_meanwhile);
    RUN_FRESH(a_waiting_request_outlasts_an_empty_source);
    RUN_FRESH(a_request_that_no_region_holds_does_not_wait);
    RUN_FRESH(waiting_without_a_hook_is_fatal);
    RUN_FRESH(a_diagnosis_names_the_cause_and_the_largest_zones);
    RUN_FRESH(a_diagnosis_may_interrupt_the_heap);
    RUN_FRESH(the_hinted_archive_cannot_pin);
    RUN_FRESH(a_fault_without_a_hook_is_printed_and_traps);
}
