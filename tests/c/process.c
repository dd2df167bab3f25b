/* The hosted library through a process's life. It runs under LD_PRELOAD. */
#include "check.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "umalloc.h"

/* A function of the preloaded library. */
#define PRELOADED(name) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, #name))

static char *earliest;

static pthread_mutex_t early_lock = PTHREAD_MUTEX_INITIALIZER;
static void take_early_lock(void) { pthread_mutex_lock(&early_lock); }
static void drop_early_lock(void) { pthread_mutex_unlock(&early_lock); }

/* This runs before the constructors of ordinary libraries, and before any request. */
static void allocate_first(void) {
    CHECK(pthread_atfork(take_early_lock, drop_early_lock, drop_early_lock) == 0);
    earliest = strdup("before main");
}
__attribute__((used, section(".preinit_array"))) static void (*const FIRST)(void) = allocate_first;

__attribute__((destructor)) static void allocate_last(void) { free(realloc(earliest, 5000)); }

static void blocks_from_before_main_are_ours(void) {
    CHECK(strcmp(earliest, "before main") == 0 && PRELOADED(ksize)(earliest) >= 12);
}

/* Allocates, checks and frees blocks of many sizes. */
static void churn(unsigned seed, int rounds) {
    struct { unsigned char *bytes; size_t size; } held[64] = {{0}};
    for (int round = 0; round < rounds + 64; round++) {
        __typeof__(*held) *slot = &held[round < rounds ? rand_r(&seed) % 64 : round - rounds];
        CHECK(slot->bytes == NULL || slot->bytes[0] == slot->bytes[slot->size - 1]);
        free(slot->bytes);
        if (round >= rounds) continue;
        slot->size = 1 + (size_t)rand_r(&seed) % (8u << rand_r(&seed) % 15);
        CHECK((slot->bytes = malloc(slot->size)) != NULL);
        slot->bytes[0] = slot->bytes[slot->size - 1] = (unsigned char)round;
    }
}

static void run_threads(int count, void *(*work)(void *), void (*meanwhile)(void)) {
    pthread_t *threads = calloc((size_t)count, sizeof *threads);
    pthread_attr_t small;
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 64 << 10) == 0);
    for (int n = 0; n < count; n++) CHECK(pthread_create(&threads[n], &small, work, NULL) == 0);
    if (meanwhile) meanwhile();
    for (int n = 0; n < count; n++) CHECK(pthread_join(threads[n], NULL) == 0);
    free(threads);
}

static pthread_key_t late_key;
static atomic_int late_calls;

/* Runs in every round of destructors, so also after the heap's own. */
static void allocate_while_exiting(void *block) {
    static _Thread_local int rounds;
    free(block), churn(1, 20), late_calls++;
    if (++rounds < 4) pthread_setspecific(late_key, malloc(100));
}

static void *arm_late_key(void *unused) { return pthread_setspecific(late_key, malloc(9)), unused; }

static void exiting_threads_allocate_and_leave_nothing(void) {
    CHECK(pthread_key_create(&late_key, allocate_while_exiting) == 0);
    run_threads(4, arm_late_key, NULL);
    size_t used = PRELOADED(umalloc_get_totals)().used;
    for (int wave = 0; wave < 100; wave++) run_threads(4, arm_late_key, NULL);
    CHECK(late_calls == 101 * 4 * 4 && PRELOADED(umalloc_get_totals)().used == used);
}

enum { CROWD = 3000 };
static pthread_barrier_t all_alive;

static void *join_crowd(void *unused) {
    char *own = strdup("mine");
    churn((unsigned)(uintptr_t)own, 30);
    pthread_barrier_wait(&all_alive);
    CHECK(strcmp(own, "mine") == 0);
    return free(own), unused;
}

static void thousands_of_threads_live_at_once(void) {
    CHECK(pthread_barrier_init(&all_alive, NULL, CROWD) == 0);
    run_threads(CROWD, join_crowd, NULL);
    PRELOADED(uma_reclaim)(UMA_RECLAIM_DRAIN_CPU);
    CHECK(PRELOADED(umalloc_get_totals)().cached < 4 << 20);
}

static atomic_int stop;

/* Keeps every kind of lock, and the source, busy. */
static void *hold_locks(void *unused) {
    __typeof__(uma_reclaim) *reclaim = PRELOADED(uma_reclaim);
    for (unsigned seed = 0; !stop; seed++) churn(seed, 100), reclaim(UMA_RECLAIM_DRAIN_CPU);
    return unused;
}

static void *churn_once(void *unused) { return churn(7, 200), unused; }

static void use_the_heap_with_new_threads(void) {
    alarm(120); /* Only ends a deadlock. */
    run_threads(3, churn_once, NULL);
    churn_once(NULL);
    PRELOADED(uma_reclaim)(UMA_RECLAIM_DRAIN_CPU);
}

static void allocate_in_handler(void) { churn(3, 5); }

static void *fork_often(void *unused) {
    for (int n = 0; n < 60; n++) CHECK(in_child(use_the_heap_with_new_threads) == 0);
    return unused;
}

static void fork_from_two_threads(void) { run_threads(2, fork_often, NULL), stop = 1; }

static void a_threaded_process_forks(void) {
    CHECK(pthread_atfork(allocate_in_handler, allocate_in_handler, allocate_in_handler) == 0);
    run_threads(2, hold_locks, fork_from_two_threads);
}

static FILE *endless;

static void *read_lines(void *unused) {
    while (!stop) {
        char *line = NULL;
        size_t size = 0;
        rewind(endless);
        CHECK(getline(&line, &size, endless) > 0);
        free(line);
    }
    return unused;
}

static void *flush_all(void *unused) {
    while (!stop) fflush(NULL);
    return unused;
}

static void *allocate_under_lock(void *unused) {
    for (; !stop; sched_yield()) take_early_lock(), free(malloc(100000)), drop_early_lock();
    return unused;
}

static void do_nothing(void) {}

/* Each of these threads allocates while it holds a lock that fork needs, or that flush_all needs. */
static void a_fork_takes_other_locks_before_the_heap(void) {
    void *(*work[])(void *) = {read_lines, flush_all, allocate_under_lock};
    pthread_t threads[COUNT(work)];
    CHECK((endless = tmpfile()) != NULL && fprintf(endless, "%300000d", 0) > 0);
    stop = 0;
    alarm(120);
    for (size_t n = 0; n < COUNT(work); n++) CHECK(pthread_create(&threads[n], NULL, work[n], NULL) == 0);
    for (int n = 0; n < 100; n++) CHECK(in_child(do_nothing) == 0);
    stop = 1;
    alarm(0);
    for (size_t n = 0; n < COUNT(work); n++) CHECK(pthread_join(threads[n], NULL) == 0);
}

static void run_true(void) {
    FILE *pipe = popen("exit 0", "r");
    CHECK(pipe != NULL && pclose(pipe) == 0);
}

static void *open_pipes(void *unused) {
    /* An empty cache makes the next request take a lock, and so wait for a fork. */
    while (!stop) PRELOADED(uma_reclaim)(UMA_RECLAIM_DRAIN_CPU), run_true();
    return unused;
}

static void run_true_in_time(void) { alarm(60), run_true(); }

static void fork_beside_pipes(void) {
    for (int n = 0; n < 200; n++) CHECK(in_child(run_true_in_time) == 0);
    stop = 1;
}

/* popen reallocates its list of pipes to close while it holds a lock. From glibc 2.41 a fork that
 * overlaps it waits for that lock; before, the child inherits it held. */
static void a_fork_never_overlaps_popen(void) {
    FILE *others[40];
    for (size_t n = 0; n < COUNT(others); n++) CHECK((others[n] = popen("exit 0", "r")) != NULL);
    stop = 0;
    alarm(120);
    run_threads(2, open_pipes, fork_beside_pipes);
    alarm(0);
    for (size_t n = 0; n < COUNT(others); n++) CHECK(pclose(others[n]) == 0);
}

static atomic_int idlers;
static void *idle(void *unused) {
    usleep(2000);
    idlers--;
    return unused;
}

/* glibc frees the blocks of old stacks in such a thread, after its last destructor. */
static void detached_threads_that_never_allocate_leave_nothing(void) {
    size_t metadata = 0;
    for (int wave = 0; wave < 200; wave++) {
        pthread_t thread;
        for (int n = 0; n < 20; n++) {
            idlers++;
            CHECK(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_detach(thread) == 0);
        }
        while (idlers > 0) usleep(1000);
        if (wave == 0) metadata = PRELOADED(umalloc_get_totals)().metadata;
    }
    CHECK(PRELOADED(umalloc_get_totals)().metadata < metadata + (1 << 20));
}

/* Runs this program again with `mode`, `variable` and a cap on its address space. */
static int again(char *mode, char *variable, rlim_t cap) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        CHECK(putenv(variable) == 0 && setrlimit(RLIMIT_AS, &(struct rlimit){cap, cap}) == 0);
        execl("/proc/self/exe", "process", mode, (char *)NULL);
        _exit(1);
    }
    return waitpid(child, &status, 0) == child && status == 0;
}

static void fill_the_address_space(void) {
    struct rlimit cap;
    CHECK(getrlimit(RLIMIT_AS, &cap) == 0);
    for (size_t size = 1000; size <= 4000000; size *= 60) {
        void **list = NULL, **block;
        size_t got = 0;
        for (errno = 0; (block = malloc(size)) != NULL; got += size) *block = list, list = block;
        CHECK(errno == ENOMEM && got > (cap.rlim_cur - (6 << 20)) / 10 * 7);
        for (; list != NULL; list = block) block = *list, free(list);
    }
}

static void a_cap_on_address_space_is_filled_and_survived(void) {
    CHECK(again("fill", "UMALLOC_STATS=", 24 << 20) && again("fill", "UMALLOC_STATS=", 200 << 20));
}

static void the_table_is_printed_on_request(void) {
    CHECK(again("exit", "UMALLOC_STATS=0", RLIM_INFINITY) && said(""));
    CHECK(again("exit", "UMALLOC_STATS=1", RLIM_INFINITY) && said("SIZE"));
    CHECK(again("close", "UMALLOC_STATS=1", RLIM_INFINITY) && said("SIZE"));
    CHECK(again("exit", "UMALLOC_STATS=yes", RLIM_INFINITY) && said("must be 0 or 1"));
}

int main(int argc, char **argv) {
    if (argc > 1) {
        if (strcmp(argv[1], "fill") == 0) fill_the_address_space();
        if (strcmp(argv[1], "close") == 0) close(STDERR_FILENO);
        return 0;
    }
    catch_complaints();
    RUN(blocks_from_before_main_are_ours);
    RUN(detached_threads_that_never_allocate_leave_nothing);
    RUN(exiting_threads_allocate_and_leave_nothing);
    RUN(thousands_of_threads_live_at_once);
    RUN(a_threaded_process_forks);
    RUN(a_fork_takes_other_locks_before_the_heap);
    RUN(a_fork_never_overlaps_popen);
    RUN(a_cap_on_address_space_is_filled_and_survived);
    RUN(the_table_is_printed_on_request);
    CHECK(PRELOADED(umalloc_check)() == 0);
}
