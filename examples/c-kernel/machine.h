/* The little of a PC that the example needs. */
#ifndef MACHINE_H
#define MACHINE_H

#include <stddef.h>
#include <stdint.h>

struct start_info;

/* Writes to the serial port. */
void print(const char *text);

/* Ends QEMU, with status 33 for a pass and 35 for a failure. */
_Noreturn void power_off(int passed);

/* Calls `take` with each range of RAM that is mapped, and lies above the kernel. */
void for_free_memory(const struct start_info *info, void (*take)(void *start, size_t size));

/* Calls `tick` from a timer interrupt, a few thousand times a second, until `stop_timer`. */
void start_timer(void (*tick)(void));
void stop_timer(void);

#endif
