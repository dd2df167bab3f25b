/* Page frames, which only libumalloc.a has. Each test gets a new allocator, in a child. */
#include "library.h"

#define FRAME 4096
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

static _Alignas(65536) char memory[8 << 20];

static uint64_t used(void) {
    CHECK(umalloc_frames_check() == 0);
    return umalloc_frames_get_totals().used;
}

/* Adds frames that are only numbers. */
static int add(uint64_t start, uint64_t end) {
    size_t size = umalloc_frames_table_size(end - start, 1);
    return umalloc_frames_add(&(struct umalloc_range){start, end}, 1, NULL, 0, malloc(size), size);
}

static void calls_out_of_turn_and_bad_arguments_are_named(void) {
    uint64_t frame;
    struct umalloc_range range = {0, GIB};
    CHECK(umalloc_frame_alloc(&frame) == -1 && said("umalloc_frames_init first"));
    CHECK(umalloc_frames_table_size(GIB, 1) == 0 && said("umalloc_frames_init first"));
    CHECK(umalloc_frames_get_totals().total == 0);
    CHECK(umalloc_frames_init(8192, 0) == -1 && said("4, 16 or 64"));
    CHECK(umalloc_frames_init(FRAME, 2) == -1 && said("flags"));
    CHECK(umalloc_frames_init(FRAME, 0) == 0 && umalloc_frames_init(FRAME, 0) == -1 && said("already"));
    CHECK(umalloc_frame_alloc(&frame) == UMALLOC_OUT_OF_FRAMES && said(""));
    CHECK(umalloc_frames_add(NULL, 1, NULL, 0, memory, sizeof memory) == -1 && said("NULL"));
    CHECK(umalloc_frames_add(&range, 1, NULL, 0, memory, 100) == -1 && said("no room"));
    CHECK(umalloc_frames_add(&range, 1, NULL, 0, NULL, 0) == -1 && said("no direct map"));
    CHECK(umalloc_frames_supply_heap() == -1 && said("no direct map"));
    CHECK(add(0, GIB) == 0 && add(GIB - FRAME, 2 * GIB) == -1 && said("0x3ffff000 was added before"));
    CHECK(umalloc_frame_alloc(NULL) == -1 && said("NULL"));
    CHECK(umalloc_frames_alloc_many(NULL, 1) == -1 && said("NULL") && umalloc_frames_alloc_many(NULL, 0) == 0);
    CHECK(umalloc_frames_alloc_run((struct umalloc_run){0}, &frame) == -1 && said("length is 0"));
    CHECK(umalloc_frames_alloc_run((struct umalloc_run){.count = 1, .align = 3}, &frame) == -1 && said("alignment"));
    CHECK(umalloc_frames_alloc_run((struct umalloc_run){.count = GIB}, &frame) == -1 && said("could meet"));
    CHECK(umalloc_frame_owners(0) == 0 && said("no reference counts") && used() == 0);
}

static void a_firmware_map_serves_every_kind_of_request(void) {
    const struct umalloc_range usable[] = {{GIB << 10, (GIB << 10) + GIB}, {100, 20 * MIB}, {MIB, 32 * MIB}};
    const struct umalloc_range image = {MIB + 1, 2 * MIB - 1};
    uint64_t frame, huge, low, many[300];
    CHECK(umalloc_frames_init(FRAME, 0) == 0);
    size_t size = umalloc_frames_table_size(GIB + 32 * MIB, 4);
    CHECK(umalloc_frames_add(usable, COUNT(usable), &image, 1, malloc(size), size) == 0);
    CHECK(umalloc_frames_get_totals().free == (GIB + 31 * MIB) / FRAME - 1);

    CHECK(umalloc_frames_alloc_run((struct umalloc_run){.count = GIB / FRAME, .align = GIB}, &huge) == 0);
    CHECK(huge == GIB << 10 && umalloc_frames_free(huge + FRAME, GIB / FRAME - 1) == 0);
    CHECK(umalloc_frames_alloc_run((struct umalloc_run){.count = GIB / FRAME}, &low) == UMALLOC_NO_FIT && said(""));
    CHECK(umalloc_frame_alloc(&frame) == 0 && frame > huge);
    struct umalloc_run isa = {.count = 12, .below = 16 * MIB - 8 * FRAME, .boundary = 65536};
    CHECK(umalloc_frames_alloc_run(isa, &low) == 0 && low + 12 * FRAME <= isa.below && low % 65536 <= 4 * FRAME);
    CHECK(umalloc_frames_alloc_at(0x8000, 2) == 0 && umalloc_frames_alloc_at(0x7000, 2) == -1 && said("0x8000 is in use"));
    CHECK(umalloc_frames_alloc_many(many, COUNT(many)) == 0 && used() == 316);
    for (size_t i = 0; i < COUNT(many); i++) CHECK(umalloc_frames_free(many[i], 1) == 0);

    CHECK(umalloc_frames_free(0x8000, 1) == 0 && umalloc_frames_free(0x8000, 2) == -1 && said("0x8000 is free"));
    CHECK(umalloc_frames_free(MIB, 1) == -1 && said("0x100000 is not one") && used() == 15);
}

static void lasting_frames_lie_away_from_the_rest(void) {
    uint64_t frame, table, ring;
    CHECK(umalloc_frames_init(FRAME, 0) == 0 && add(GIB, 2 * GIB) == 0);
    CHECK(umalloc_frame_alloc(&frame) == 0 && frame < GIB + 2 * MIB);
    CHECK(umalloc_frames_alloc_lasting((struct umalloc_run){.count = 1}, &table) == 0 && table >= 2 * GIB - 2 * MIB);
    struct umalloc_run run = {.count = 8, .align = 8 * FRAME, .below = GIB + 64 * MIB};
    CHECK(umalloc_frames_alloc_lasting(run, &ring) == 0 && ring == run.below - 8 * FRAME);
    CHECK(umalloc_frames_alloc_lasting(run, NULL) == -1 && said("NULL") && used() == 10);
}

static void a_counted_frame_is_freed_by_its_last_owner(void) {
    uint64_t frame;
    CHECK(umalloc_frames_init(16384, UMALLOC_FRAMES_COUNTED) == 0 && add(0, MIB) == 0);
    CHECK(umalloc_frames_get_totals().total == 64 && umalloc_frame_alloc(&frame) == 0);
    CHECK(umalloc_frame_add_owner(frame) == 0 && umalloc_frame_owners(frame) == 2);
    CHECK(umalloc_frames_free(frame, 1) == 0 && used() == 1 && umalloc_frames_free(frame, 1) == 0 && used() == 0);
    CHECK(umalloc_frame_add_owner(frame) == -1 && said("is free"));
}

static int marks[2];
static void count_mark(int is_low) { marks[is_low]++; }

static void watermarks_call_the_hook(void) {
    CHECK(umalloc_frames_init(FRAME, 0) == 0 && add(0, 1000 * FRAME) == 0);
    CHECK(umalloc_frames_set_watermarks(100, 200, count_mark) == 0 && umalloc_frames_alloc_at(0, 901) == 0);
    CHECK(marks[1] == 1 && umalloc_frames_free(0, 100) == 0 && marks[0] == 0);
    CHECK(umalloc_frames_free(100 * FRAME, 801) == 0 && marks[0] == 1);
    CHECK(umalloc_frames_set_watermarks(2000, 2000, NULL) == 0 && marks[1] == 1);
}

static void the_heap_borrows_frames_and_a_shortage_takes_them_back(void) {
    void *blocks[4000];
    uint64_t run;
    const struct umalloc_range ram = {GIB, GIB + sizeof memory};
    CHECK(umalloc_frames_init(65536, 0) == 0 && umalloc_frames_set_direct_map((size_t)memory - GIB, UINT64_MAX) == 0);
    CHECK(umalloc_frames_add(&ram, 1, NULL, 0, NULL, 0) == 0 && umalloc_frames_supply_heap() == 0);
    CHECK(umalloc_frames_supply_heap() == -1 && said("already has a source"));
    for (size_t i = 0; i < COUNT(blocks); i++) {
        char *block = blocks[i] = kmalloc(1000, M_ZERO);
        CHECK(block >= memory && block < memory + sizeof memory);
    }
    CHECK(used() * 65536 == umalloc_get_totals().total);
    for (size_t i = 0; i < COUNT(blocks); i++) kfree(blocks[i]);
    struct umalloc_run all = {.count = umalloc_frames_get_totals().total};
    CHECK(used() > 0 && umalloc_frames_alloc_run(all, &run) == 0 && kmalloc(1, 0) == NULL);
}

static const struct umalloc_range ram = {GIB, GIB + sizeof memory}, image = {GIB, GIB + MIB};
#define OFFSET ((size_t)memory - GIB)

static void *acquire_nothing(size_t size) { return (void)size, NULL; }
static void release_nothing(void *chunk, size_t size) { (void)chunk, (void)size; }

static void refuse_each_bad_memory_init(void) {
    uint64_t frame;
    CHECK(umalloc_memory_init(OFFSET + 8, &ram, 1, NULL, 0) == -1 && said("not aligned"));
    CHECK(umalloc_memory_init(OFFSET, NULL, 1, NULL, 0) == -1 && said("NULL"));
    CHECK(umalloc_memory_init(OFFSET, &ram, 1, NULL, 1) == -1 && said("NULL"));
    CHECK(umalloc_memory_init(FRAME, &ram, 1, &ram, 1) == -1 && said("no whole usable frame"));
    CHECK(umalloc_memory_init(FRAME, &(struct umalloc_range){GIB, MIB}, 1, NULL, 0) == -1 && said("no valid end"));
    CHECK(umalloc_memory_init(FRAME, &(struct umalloc_range){0, FRAME}, 1, NULL, 0) == -1 && said("no room"));
    CHECK(umalloc_frame_alloc(&frame) == -1 && said("umalloc_memory_init") && kmalloc(1, 0) == NULL);
    CHECK(umalloc_memory_get_stats().total == 0 && umalloc_frame_pointer(GIB) == NULL);
}

static void a_refused_memory_init_may_be_called_again(void) {
    refuse_each_bad_memory_init();
    CHECK(umalloc_memory_init(OFFSET, &ram, 1, &image, 1) == 0 && kmalloc(1, 0) != NULL);
    CHECK(umalloc_memory_init(OFFSET, &image, 1, NULL, 0) == -1 && said("already"));
    size_t total = umalloc_memory_get_stats().total;
    CHECK(total > 6 * MIB && total < 7 * MIB && is_all(memory, 0, MIB));
    CHECK(umalloc_frames_add(&image, 1, NULL, 0, NULL, 0) == 0 && umalloc_memory_get_stats().total > total);
}

static void a_refused_memory_init_leaves_every_other_set_up_open(void) {
    refuse_each_bad_memory_init();
    CHECK(umalloc_frames_init(16384, 0) == 0 && umalloc_frames_set_direct_map(OFFSET, UINT64_MAX) == 0);
    CHECK(umalloc_memory_init(OFFSET, &ram, 1, NULL, 0) == -1 && said("direct map"));
    CHECK(umalloc_set_source(acquire_nothing, release_nothing) == 0);
    CHECK(umalloc_memory_init(OFFSET, &ram, 1, NULL, 0) == -1 && said("already has a source"));
    CHECK(umalloc_frames_get_totals().total == 0);
}

static void memory_init_keeps_the_options_of_frames_init(void) {
    uint64_t frame;
    CHECK(umalloc_frames_init(65536, UMALLOC_FRAMES_COUNTED) == 0 && umalloc_memory_init(OFFSET, &ram, 1, NULL, 0) == 0);
    CHECK(umalloc_memory_get_stats().total == umalloc_frames_get_totals().total * 65536);
    CHECK(umalloc_frame_alloc(&frame) == 0 && umalloc_frame_owners(frame) == 1 && kmalloc(1, 0) != NULL);
}

static void a_zeroed_frame_and_its_pointer_are_one_call_each(void) {
    uint64_t frame;
    memset(memory, 0xa5, sizeof memory);
    CHECK(umalloc_frame_address(memory) == UINT64_MAX && umalloc_memory_init(OFFSET, &ram, 1, &image, 1) == 0);
    CHECK(umalloc_frame_alloc_zeroed(&frame) == 0 && umalloc_frame_alloc_zeroed(NULL) == -1 && said("NULL"));
    char *page = umalloc_frame_pointer(frame), *block = kmalloc(100, 0);
    CHECK(page == memory + (frame - GIB) && is_all(page, 0, FRAME) && umalloc_frame_address(page + 7) == frame + 7);
    CHECK(umalloc_frame_address(block) == GIB + (uint64_t)(block - memory) && umalloc_frame_address(memory) == UINT64_MAX);
}

/* Two caches that the low-memory hook evicts. */
static uint64_t pages[sizeof memory / FRAME];
static void *blocks[sizeof memory / 64];
static size_t page_count, block_count, heard;
static int may_evict;

static void evict(size_t size, size_t align) {
    heard = size, (void)align;
    while (may_evict && page_count > 0) CHECK(umalloc_frames_free(pages[--page_count], 1) == 0);
    while (may_evict && block_count > 0) kfree(blocks[--block_count]);
}

static void one_hook_hears_of_both_shortages_and_the_figures_follow(void) {
    uint64_t run;
    CHECK(umalloc_memory_init(OFFSET, &ram, 1, NULL, 0) == 0 && umalloc_set_low_memory_hook(NULL) == -1 && said("NULL"));
    CHECK(umalloc_set_low_memory_hook(evict) == 0 && umalloc_set_low_memory_hook(evict) == -1 && said("already"));
    struct umalloc_memory_stats stats = umalloc_memory_get_stats();
    size_t total = stats.total;
    CHECK(stats.available == total && stats.least_available == total && stats.heap_used + stats.largest_refused == 0);

    while (umalloc_frame_alloc(&pages[page_count]) == 0) page_count++;
    stats = umalloc_memory_get_stats();
    CHECK(page_count * FRAME == total && heard == FRAME && stats.available == 0 && stats.largest_refused == FRAME);
    may_evict = 1;
    void *large = kmalloc(MIB, 0);
    CHECK(large && heard == MIB && page_count == 0 && umalloc_memory_get_stats().heap_used >= MIB);
    kfree(large);

    may_evict = 0;
    while ((blocks[block_count] = kmalloc(64, 0))) block_count++;
    CHECK(block_count * 64 > total / 10 * 9);
    may_evict = 1;
    struct umalloc_run most = {.count = total / FRAME / 20 * 19};
    CHECK(umalloc_frames_alloc_run(most, &run) == 0 && heard == most.count * FRAME && block_count == 0);
    CHECK(umalloc_frames_free(run, most.count) == 0);
    stats = umalloc_memory_get_stats();
    CHECK(stats.available > total / 100 * 99 && stats.least_available == 0 && stats.largest_refused == FRAME);
}

int main(void) {
    umalloc_set_print_hook(print_to_stderr, NULL);
    RUN_FRESH(calls_out_of_turn_and_bad_arguments_are_named);
    RUN_FRESH(a_firmware_map_serves_every_kind_of_request);
    RUN_FRESH(lasting_frames_lie_away_from_the_rest);
    RUN_FRESH(a_counted_frame_is_freed_by_its_last_owner);
    RUN_FRESH(watermarks_call_the_hook);
    RUN_FRESH(the_heap_borrows_frames_and_a_shortage_takes_them_back);
    RUN_FRESH(a_refused_memory_init_may_be_called_again);
    RUN_FRESH(a_refused_memory_init_leaves_every_other_set_up_open);
    RUN_FRESH(memory_init_keeps_the_options_of_frames_init);
    RUN_FRESH(a_zeroed_frame_and_its_pointer_are_one_call_each);
    RUN_FRESH(one_hook_hears_of_both_shortages_and_the_figures_follow);
}
