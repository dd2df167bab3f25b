/* A C kernel on libumalloc.a: kmalloc, a zone and page frames, used by a task and by its timer interrupt.
 * Each of the two has a stack of 4 KiB, with an unmapped guard below it. */
#include "machine.h"
#include "umalloc.h"

static void die(const char *report) {
    print("FAIL: "), print(report), print("\n");
    power_off(0);
}

#define CHECK(condition) ((condition) ? (void)0 : die(#condition))

static void show(void *arg, const char *text) { (void)arg, print(text); }

struct socket {
    int lock; /* Made once by init, and kept while the item is free. */
    int port;
    char buffer[352];
};

enum { UNLOCKED = 0x10c4, LIMIT = 500, TICKS = 500 };

static uma_zone_t sockets;

static int socket_init(void *mem, int size, int flags) {
    (void)size, (void)flags;
    ((struct socket *)mem)->lock = UNLOCKED;
    return 0;
}

static int socket_ctor(void *mem, int size, void *port, int flags) {
    (void)size, (void)flags;
    ((struct socket *)mem)->port = *(int *)port;
    return 0;
}

/* What one context holds. */
struct holdings {
    uint32_t random;
    struct held { struct socket *socket; unsigned char *block; int size; } held[64];
};

/* Checks and frees a socket and a block. */
static void drop(struct held *held) {
    CHECK(!held->socket || (held->socket->port == held->size && held->socket->lock == UNLOCKED));
    for (int n = 0; n < held->size; n += 61) CHECK(held->block[n] == (unsigned char)held->size);
    uma_zfree(sockets, held->socket);
    kfree(held->block);
}

/* Replaces a socket and a block at random. */
static void churn(struct holdings *own) {
    uint32_t random = own->random = own->random * 1664525 + 1013904223;
    struct held *held = &own->held[random >> 26];
    drop(held);
    held->size = 1 + (int)((random >> 8) % (16u << (random >> 22) % 13));
    held->socket = uma_zalloc_arg(sockets, &held->size, M_NOWAIT);
    held->block = krealloc(kmalloc(10, M_NOWAIT), (size_t)held->size, M_NOWAIT);
    CHECK(held->socket && held->block && ksize(held->block) >= (size_t)held->size);
    for (int n = 0; n < held->size; n += 61) held->block[n] = (unsigned char)held->size;
}

static struct holdings task = {.random = 1}, handler = {.random = 2};
static volatile int ticks;

void tick(void) {
    uint64_t frame;
    CHECK(umalloc_frame_alloc_zeroed(&frame) == 0 && umalloc_frames_free(frame, 1) == 0);
    churn(&handler), ticks++;
}

static void reach_the_limit(void) {
    static void *items[LIMIT];
    int port = 0;
    for (int n = 0; n < LIMIT; n++) CHECK((items[n] = uma_zalloc_arg(sockets, &port, M_NOWAIT)));
    CHECK(!uma_zalloc_arg(sockets, &port, M_NOWAIT) && uma_zone_get_cur(sockets) == LIMIT);
    for (int n = 0; n < LIMIT; n++) uma_zfree(sockets, items[n]);
}

/* Takes nearly all memory as blocks, each of which points to the one before, and frees it. */
static void fill_the_heap(void) {
    void **last = NULL, **block;
    size_t bytes = 0;
    for (; (block = kmalloc(1024, M_NOWAIT)); bytes += 1024) *block = last, last = block;
    CHECK(bytes > umalloc_memory_get_stats().total / 10 * 9);
    while ((block = last)) last = *block, kfree(block);
}

/* The same with frames. */
static void fill_the_frames(void) {
    void **last = NULL, **page;
    size_t bytes = 0;
    for (uint64_t frame; umalloc_frame_alloc(&frame) == 0; bytes += 4096) {
        page = umalloc_frame_pointer(frame);
        *page = last, last = page;
    }
    CHECK(bytes > umalloc_memory_get_stats().total / 100 * 99);
    while ((page = last)) last = *page, CHECK(umalloc_frames_free(umalloc_frame_address(page), 1) == 0);
}

#ifdef PINNED
/* A kernel that preempts would not switch tasks while this is above 0. */
static volatile int pins;

static void pin(void) { pins++; }
static void unpin(void) { CHECK(pins-- > 0); }
/* With more CPUs, this would interrupt each of them too. */
static void on_every_cpu(void (*work)(void *), void *arg) { work(arg); }

static void number_the_cpus(void) { CHECK(umalloc_set_pinning(this_cpu, pin, unpin, on_every_cpu) == 0); }
#else
static const int pins = 0;

static void number_the_cpus(void) { umalloc_set_cpu_hook(this_cpu); }
#endif

#ifdef OVERFLOW
static int descend(int depth) {
    char frame[256];
    frame[0] = 1;
    __asm__ volatile("" ::"r"(frame) : "memory"); /* The compiler must keep all of it. */
    return depth == 0 ? 0 : descend(depth - 1) + frame[0];
}
#endif

void kmain(const struct start_info *info) {
#ifdef OVERFLOW
    descend(16);
#endif
    umalloc_set_print_hook(show, NULL);
    umalloc_set_fatal_hook(die);
    number_the_cpus();
    /* The firmware's own data lies below the kernel. */
    static struct umalloc_range ram[MOST_RANGES];
    const struct umalloc_range reserved = {0, (uintptr_t)image_end};
    CHECK(umalloc_memory_init(0, ram, find_ram(info, ram), &reserved, 1) == 0);

    sockets = uma_zcreate("socket", sizeof(struct socket), socket_ctor, NULL, socket_init, NULL,
                          UMA_ALIGN_PTR, 0);
    CHECK(sockets && uma_zone_set_max(sockets, LIMIT) == LIMIT);
    reach_the_limit();
    fill_the_heap(), fill_the_frames(), fill_the_heap();

    start_timer();
    for (int round = 0; ticks < TICKS || round < 20000; round++) {
        churn(&task);
        if (round % 1000 == 0) uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    }
    stop_timer();
    umalloc_print_stats(show, NULL);
    CHECK(!kmalloc(1 << 30, M_NOWAIT) && umalloc_diagnose(1 << 30, 16, show, NULL) == UMALLOC_CAUSE_SOURCE_REFUSED);

    for (int n = 0; n < 64; n++) drop(&task.held[n]), drop(&handler.held[n]);
    uma_zdestroy(sockets);
    uma_reclaim(UMA_RECLAIM_DRAIN_CPU);
    CHECK(umalloc_check() == 0 && umalloc_get_totals().used == 0 && pins == 0 && this_cpu() == 0);
    print("PASS\n");
    power_off(1);
}
