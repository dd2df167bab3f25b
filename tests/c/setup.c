/* Regions and hooks, which only libumalloc.a has. Each test gets a new heap, in a child. */
#include "library.h"

#include <signal.h>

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
#define RUN_FRESH(test) \
    do { catch_complaints(); CHECK(in_child(test) == 0); dprintf(STDOUT_FILENO, "ok %s\n", #test); } while (0)
    RUN_FRESH(regions_are_added_extended_and_refused);
    RUN_FRESH(a_source_is_called_unmasked_and_gets_everything_back);
    RUN_FRESH(each_cpu_has_a_cache_and_any_number_is_safe);
    RUN_FRESH(a_waiting_request_gets_what_is_freed_meanwhile);
    RUN_FRESH(a_waiting_request_outlasts_an_empty_source);
    RUN_FRESH(a_request_that_no_region_holds_does_not_wait);
    RUN_FRESH(waiting_without_a_hook_is_fatal);
    RUN_FRESH(a_fault_without_a_hook_is_printed_and_traps);
}
