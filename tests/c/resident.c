/* The memory that the hosted library makes resident, beside glibc. It runs under LD_PRELOAD. */
#include "check.h"

/* glibc's own, which a replacement does not hide. */
void *__libc_calloc(size_t count, size_t size);

static long resident_pages(void) {
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file != NULL && fscanf(file, "%*d %ld", &pages) == 1 && fclose(file) == 0);
    return pages;
}

/* The pages that 1,000 zeroed blocks of `size` bytes cost, if one byte of each is written. */
static long cost(void *(*allocate)(size_t, size_t), size_t size) {
    long before = resident_pages();
    for (int n = 0; n < 1000; n++) {
        char *block = allocate(1, size);
        CHECK(block != NULL && block[0] == 0);
        block[0] = 1;
    }
    return resident_pages() - before;
}

static void large_zeroed_blocks_are_not_touched(void) {
    const size_t sizes[] = {1000000, 1 << 20, 300000};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        long ours = cost(calloc, sizes[i]), glibc = cost(__libc_calloc, sizes[i]);
        dprintf(STDOUT_FILENO, "%zu bytes: %ld pages, and %ld in glibc\n", sizes[i], ours, glibc);
        CHECK(ours <= 4 * glibc);
    }
}

int main(void) { RUN(large_zeroed_blocks_are_not_touched); }
