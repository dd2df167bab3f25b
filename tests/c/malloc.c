/* The malloc family's rules. It knows nothing of umalloc, and runs under LD_PRELOAD. */
#include "check.h"

#include <dlfcn.h>
#include <malloc.h>

/* Hides a size from the compiler's warnings. */
static size_t opaque(volatile size_t size) { return size; }

#define FAILS_WITH(error, call) (errno = 0, (call) == NULL && errno == (error))

static void every_function_is_replaced(void) {
    const char *names[] = {"malloc", "free", "calloc", "realloc", "reallocarray", "aligned_alloc",
                           "posix_memalign", "memalign", "valloc", "pvalloc", "malloc_usable_size",
                           "malloc_trim"};
    for (size_t i = 0; i < COUNT(names); i++) {
        Dl_info info;
        CHECK(dladdr(dlsym(RTLD_DEFAULT, names[i]), &info) && strstr(info.dli_fname, "umalloc"));
    }
}

static void every_block_is_aligned_to_16(void) {
    for (size_t size = 0; size < 5000; size++) {
        void *blocks[] = {malloc(size), calloc(1, size), realloc(NULL, size), memalign(1, size)};
        for (size_t i = 0; i < COUNT(blocks); i++) {
            CHECK(is_aligned(blocks[i], 16) && malloc_usable_size(blocks[i]) >= size);
            CHECK(i == 0 || blocks[i] != blocks[i - 1]);
        }
        CHECK(is_all(blocks[1], 0, size));
        for (size_t i = 0; i < COUNT(blocks); i++) {
            free(memset(blocks[i], 0xff, malloc_usable_size(blocks[i])));
        }
    }
}

static void null_and_size_0_are_as_in_glibc(void) {
    errno = EDOM;
    free(NULL);
    CHECK(malloc_usable_size(NULL) == 0 && realloc(malloc(10), opaque(0)) == NULL);
    CHECK(reallocarray(malloc(10), opaque(0), 8) == NULL && errno == EDOM);
    void *blocks[] = {calloc(0, 8), calloc(8, 0), aligned_alloc(64, 0), valloc(0), pvalloc(0), NULL};
    CHECK(posix_memalign(&blocks[5], 64, 0) == 0);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        CHECK(blocks[i] != NULL);
        free(blocks[i]);
    }
}

static void the_aligned_forms_align(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t align = 8; align <= 16 << 20; align *= 2) {
        void *blocks[] = {aligned_alloc(align, 100), memalign(align, align + 1), NULL};
        CHECK(posix_memalign(&blocks[2], align, 3 * align) == 0);
        for (size_t i = 0; i < COUNT(blocks); i++) {
            CHECK(is_aligned(blocks[i], align));
            void *grown = realloc(memset(blocks[i], 9, 8), 70000);
            CHECK(grown != NULL && is_all(grown, 9, 8));
            free(grown);
        }
    }
    void *part = valloc(1), *whole = pvalloc(page + 1);
    CHECK(is_aligned(part, page) && is_aligned(whole, page) && malloc_usable_size(whole) >= 2 * page);
    free(part), free(whole);
}

static void memalign_rounds_its_alignment_up(void) {
    const size_t asked[] = {0, 3, 24, 48, 5000}, given[] = {16, 16, 32, 64, 8192};
    for (size_t i = 0; i < COUNT(asked); i++) {
        void *blocks[8];
        for (size_t n = 0; n < COUNT(blocks); n++) CHECK(is_aligned(blocks[n] = memalign(opaque(asked[i]), 40), given[i]));
        for (size_t n = 0; n < COUNT(blocks); n++) free(blocks[n]);
    }
}

static void a_trim_gives_memory_back_and_says_so(void) {
    static void *blocks[10000];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = malloc(2000);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    CHECK(malloc_trim(0) == 1 && malloc_trim(0) == 0);
}

static void failures_set_errno_and_lose_nothing(void) {
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 4095, PTRDIFF_MAX, 1ul << 61};
    void *volatile block = memset(malloc(99), 3, 99);
    void *place = &place;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = opaque(sizes[i]);
        CHECK(FAILS_WITH(ENOMEM, malloc(size)) && FAILS_WITH(ENOMEM, calloc(size, 8)));
        CHECK(FAILS_WITH(ENOMEM, valloc(size)) && FAILS_WITH(ENOMEM, pvalloc(size)));
        CHECK(FAILS_WITH(ENOMEM, aligned_alloc(64, size)) && FAILS_WITH(ENOMEM, memalign(64, size)));
        CHECK(FAILS_WITH(ENOMEM, realloc(block, size)));
        CHECK(FAILS_WITH(ENOMEM, reallocarray(block, size, 8)));
        errno = EDOM;
        CHECK(posix_memalign(&place, 64, size) == ENOMEM && errno == EDOM);
    }
    const size_t aligns[] = {0, 3, 24, SIZE_MAX};
    for (size_t i = 0; i < COUNT(aligns); i++) {
        CHECK(FAILS_WITH(EINVAL, aligned_alloc(opaque(aligns[i]), 48)));
        CHECK(posix_memalign(&place, aligns[i], 48) == EINVAL);
    }
    CHECK(FAILS_WITH(EINVAL, memalign(opaque(SIZE_MAX / 2 + 2), 48)));
    CHECK(posix_memalign(&place, 4, 48) == EINVAL && place == &place && is_all(block, 3, 99));
    free(block);
    CHECK(said(""));
}

static void success_leaves_errno_alone(void) {
    errno = EDOM;
    for (size_t size = 1; size <= 1 << 29; size *= 8) free(realloc(malloc(size), 2 * size));
    CHECK(errno == EDOM);
}

int main(void) {
    catch_complaints();
    RUN(every_function_is_replaced);
    RUN(every_block_is_aligned_to_16);
    RUN(null_and_size_0_are_as_in_glibc);
    RUN(the_aligned_forms_align);
    RUN(memalign_rounds_its_alignment_up);
    RUN(a_trim_gives_memory_back_and_says_so);
    RUN(failures_set_errno_and_lose_nothing);
    RUN(success_leaves_errno_alone);
}
