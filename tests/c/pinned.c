/* The archive with the pinned guard. Threads are its CPUs, and signals their interrupts. */
#include "library.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

enum { CPUS = 3, SIZE = 360, ROUNDS = 30000 };

static pthread_t threads[CPUS];
static _Thread_local int number;
static _Thread_local volatile int depth, pins;

static int cpu(void) { return number; }
static void pin(void) { depth++, pins++; }
static void unpin(void) { CHECK(depth-- > 0); }

static size_t set_mask(int how) {
    sigset_t set, old;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    pthread_sigmask(how, &set, &old);
    return (size_t)sigismember(&old, SIGUSR1);
}

static size_t mask(void) { return set_mask(SIG_BLOCK); }
static void restore(size_t was_masked) { if (!was_masked) set_mask(SIG_UNBLOCK); }

static void (*_Atomic call_work)(void *);
static void *_Atomic call_arg;
static atomic_int online = 1, answers, cross_calls;

static void answer(int signal) { (void)signal, call_work(call_arg), answers++; }

/* Only CPU 0 makes these. */
static void cross_call(void (*work)(void *), void *arg) {
    size_t was_masked = mask();
    restore(was_masked);
    CHECK(!was_masked);
    call_work = work;
    call_arg = arg;
    answers = 0;
    cross_calls++;
    for (int n = 0; n < online; n++) CHECK(pthread_kill(threads[n], SIGUSR1) == 0);
    while (answers < online) sched_yield();
}

static void there_is_no_cache_until_the_kernel_has_promised(void) {
    umalloc_set_cpu_hook(cpu);
    CHECK(said("umalloc_set_pinning"));
    CHECK(umalloc_set_pinning(NULL, pin, unpin, NULL) == -1 && said("NULL"));
    CHECK(umalloc_set_pinning(cpu, pin, NULL, NULL) == -1 && said("NULL"));
    kfree(kmalloc(64, 0));
    CHECK(pins == 0 && umalloc_check() == 0);
    CHECK(umalloc_set_pinning(cpu, pin, unpin, cross_call) == 0);
    CHECK(umalloc_set_pinning(cpu, NULL, NULL, NULL) == -1 && said("already"));
}

static void a_hit_pins_once_and_so_does_a_section(void) {
    kfree(kmalloc(64, 0));
    int before = pins;
    kfree(kmalloc(64, 0));
    CHECK(pins == before + 2 && depth == 0);
    smr_t smr = smr_create("readers", 0, 0);
    smr_enter(smr);
    CHECK(depth == 1);
    smr_exit(smr);
    CHECK(depth == 0);
    smr_destroy(smr);
}

static uma_zone_t zone;
static void *_Atomic shelves[2][64];
static atomic_int finished, may_leave;

static void trade(int round) {
    unsigned char *item = atomic_exchange(&shelves[0][round % 64], memset(uma_zalloc(zone, 0), round, SIZE));
    unsigned char *block = atomic_exchange(&shelves[1][round % 64], memset(kmalloc(SIZE, 0), round, SIZE));
    CHECK((!item || is_all(item, item[0], SIZE)) && (!block || is_all(block, block[0], SIZE)));
    uma_zfree(zone, item), kfree(block);
}

static void *run_cpu(void *own) {
    number = (int)(intptr_t)own;
    online++;
    for (int round = 0; round < ROUNDS; round++) trade(round);
    CHECK(depth == 0);
    finished++;
    while (!may_leave) usleep(1000);
    return NULL;
}

static void a_cross_call_empties_the_caches_of_busy_and_idle_cpus(void) {
    zone = uma_zcreate("traded", SIZE, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    for (int n = 1; n < CPUS; n++) CHECK(pthread_create(&threads[n], NULL, run_cpu, (void *)(intptr_t)n) == 0);
    while (online < CPUS) sched_yield();
    for (int round = 0; finished < CPUS - 1; round++) {
        trade(round);
        if (round % 500 == 0) uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    }
    for (int n = 0; n < 64; n++) uma_zfree(zone, shelves[0][n]), kfree(shelves[1][n]);
    uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    struct umalloc_totals totals = umalloc_get_totals();
    CHECK(cross_calls > 0 && totals.used == 0 && totals.cached == 0);
    may_leave = 1;
    for (int n = 1; n < CPUS; n++) CHECK(pthread_join(threads[n], NULL) == 0);
}

/* The asker may be a handler, which would wait for the other CPUs with its interrupts masked. */
static void a_request_for_a_frame_when_none_is_free_makes_no_cross_call(void) {
    static _Alignas(4096) char memory[4 << 20];
    const struct umalloc_range ram = {0, sizeof memory};
    uint64_t frame;
    CHECK(umalloc_set_pinning(cpu, pin, unpin, cross_call) == 0);
    CHECK(umalloc_memory_init((size_t)memory, &ram, 1, NULL, 0) == 0);
    /* Every CPU has cached items, and the heap has pages to give back. */
    for (number = CPUS - 1; number > 0; number--) kfree(kmalloc(SIZE, 0));
    kfree(kmalloc(SIZE, 0));
    uint64_t was_free = umalloc_frames_get_totals().free, taken = 0;

    size_t was_masked = mask();
    while (umalloc_frame_alloc(&frame) == 0) taken++;
    CHECK(umalloc_frame_alloc_zeroed(&frame) == UMALLOC_OUT_OF_FRAMES);
    CHECK(umalloc_frames_alloc_run((struct umalloc_run){.count = 2}, &frame) == UMALLOC_OUT_OF_FRAMES);
    restore(was_masked);
    CHECK(taken > was_free && cross_calls == 0 && umalloc_get_totals().cached > 0);
}

int main(void) {
    threads[0] = pthread_self();
    CHECK(signal(SIGUSR1, answer) != SIG_ERR && umalloc_set_interrupt_hooks(mask, restore) == 0);
    RUN_FRESH(a_request_for_a_frame_when_none_is_free_makes_no_cross_call);
    set_up();
    RUN(there_is_no_cache_until_the_kernel_has_promised);
    RUN(a_hit_pins_once_and_so_does_a_section);
    RUN(a_cross_call_empties_the_caches_of_busy_and_idle_cpus);
    CHECK(umalloc_check() == 0 && depth == 0 && said(""));
}
