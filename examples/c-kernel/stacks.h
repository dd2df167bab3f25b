/*
 * The stacks, of one page each. From the lowest page up:
 *
 *     guard, the task's stack, guard, the interrupt's stack, a stack for booting and for faults
 */
#ifndef STACKS_H
#define STACKS_H

#define PAGE 4096
#define TASK_STACK_TOP (stacks + 2 * PAGE)
#define INTERRUPT_STACK_TOP (stacks + 4 * PAGE)
#define SPARE_STACK_TOP (stacks + 5 * PAGE)

#ifndef __ASSEMBLER__
#include <stdint.h>

extern char stacks[5 * PAGE];

/* Whether `address` is in a guard, which must be left unmapped. */
int is_guard(uintptr_t address);

/* Reports a fault, which may have been an access to `address`. */
_Noreturn void fault(uintptr_t address);
#endif

#endif
