/* The little of a machine that the example needs. Each architecture's folder supplies it. */
#ifndef MACHINE_H
#define MACHINE_H

#include <stddef.h>
#include <stdint.h>

#include "umalloc.h"

struct start_info;

/* Where the kernel's image ends. */
extern char image_end[];

/* Writes to the serial port. */
void print(const char *text);

/* Ends QEMU, with status 33 for a pass and 35 for a failure. */
_Noreturn void power_off(int passed);

/* Writes the ranges of RAM that are mapped, at their physical addresses, and returns how many. */
enum { MOST_RANGES = 16 };
size_t find_ram(const struct start_info *info, struct umalloc_range ram[MOST_RANGES]);

/* This CPU's number. */
int this_cpu(void);

/* Interrupts the kernel a few thousand times a second, until `stop_timer`. */
void start_timer(void);
void stop_timer(void);

/* The kernel's: the machine calls the first once, and the second from each timer interrupt. */
void kmain(const struct start_info *info);
void tick(void);

#endif
