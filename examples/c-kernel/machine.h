/* The little of a machine that the example needs. Each architecture's folder supplies it. */
#ifndef MACHINE_H
#define MACHINE_H

#include <stddef.h>
#include <stdint.h>

struct start_info;

/* Where the kernel's image ends. */
extern char image_end[];

/* Writes to the serial port. */
void print(const char *text);

/* Ends QEMU, with status 33 for a pass and 35 for a failure. */
_Noreturn void power_off(int passed);

/* Calls `take` with each range of RAM that is mapped, and lies above the kernel. */
void for_free_memory(const struct start_info *info, void (*take)(void *start, size_t size));

/* This CPU's number. */
int this_cpu(void);

/* Interrupts the kernel a few thousand times a second, until `stop_timer`. */
void start_timer(void);
void stop_timer(void);

/* The kernel's: the machine calls the first once, and the second from each timer interrupt. */
void kmain(const struct start_info *info);
void tick(void);

#endif
