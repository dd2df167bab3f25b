/* What x86_64 and x86 share, beyond machine.h. */
#ifndef PC_H
#define PC_H

#include <stdint.h>

enum { DOUBLE_FAULT = 8, TIMER_VECTOR = 32, MAPPED = 1 << 30 };

/* The operand of lgdt and lidt. */
struct __attribute__((packed)) table { uint16_t limit; void *base; };

/* In boot.S: saves the registers, and calls timer_interrupt on the interrupt's stack. */
void timer_entry(void);

/* Every exception ends here, on the spare stack: no other has a gate, so each becomes this one. */
_Noreturn void double_fault(void);

#endif
