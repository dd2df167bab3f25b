/* Sets up whichever library the test is linked with. */
#ifndef LIBRARY_H
#define LIBRARY_H

#include "check.h"
#include "umalloc.h"

static inline void print_to_stderr(void *arg, const char *text) {
    (void)arg;
    dprintf(STDERR_FILENO, "%s", text);
}

#ifdef KERNEL_LIBRARY
#define HAS_ERRNO(value) 1

static inline int nap(void) { return usleep(1000) == 0; }

static inline void set_up(void) {
    static char memory[64 << 20];
    catch_complaints();
    umalloc_set_print_hook(print_to_stderr, NULL);
    umalloc_set_wait_hook(nap);
    CHECK(umalloc_add_region(memory, sizeof memory) == 0);
}
#else
/* Reads errno, and clears it for the next check. */
#define HAS_ERRNO(value) (errno == (value) && (errno = 0, 1))

static inline void set_up(void) { catch_complaints(); }
#endif

#endif
