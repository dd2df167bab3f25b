/* What the C tests share: assertions, running a test in a child, and reading complaints. */
#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                 \
    do {                                                                                 \
        if (!(condition)) {                                                              \
            dprintf(STDOUT_FILENO, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            _exit(1);                                                                    \
        }                                                                                \
    } while (0)

#define RUN(test) (test(), dprintf(STDOUT_FILENO, "ok %s\n", #test))
/* The same in a child, which gets the library as it was. */
#define RUN_FRESH(test) \
    do { catch_complaints(); CHECK(in_child(test) == 0); dprintf(STDOUT_FILENO, "ok %s\n", #test); } while (0)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline int is_aligned(const void *block, size_t align) {
    return block != NULL && (uintptr_t)block % align == 0;
}

static inline int is_all(const void *block, int byte, size_t size) {
    const volatile unsigned char *bytes = block;
    for (size_t index = 0; index < size; index++) {
        if (bytes[index] != byte) return 0;
    }
    return 1;
}

/* The wait status of a child that runs `work`. */
static inline int in_child(void (*work)(void)) {
    int status;
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        work();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

/* Sends standard error to a file, for `said`. */
static inline void catch_complaints(void) {
    FILE *file = tmpfile();
    CHECK(file != NULL && dup2(fileno(file), STDERR_FILENO) == STDERR_FILENO);
}

/* Whether standard error has had `text` since the last call; "" asks whether it had nothing. */
static inline int said(const char *text) {
    static off_t seen;
    char lines[4096] = {0};
    ssize_t size = pread(STDERR_FILENO, lines, sizeof lines - 1, seen);
    seen += size;
    int found = *text ? strstr(lines, text) != NULL : size == 0;
    if (!found) dprintf(STDOUT_FILENO, "standard error had: %s\n", lines);
    return found;
}

#endif
