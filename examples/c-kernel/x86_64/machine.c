/* The page and descriptor tables of x86_64. */
#include "pc.h"
#include "stacks.h"

/* In boot.S. */
extern uint64_t low_table[512];

struct gate { uint16_t low, selector, flags, middle; uint64_t high; };

static struct gate gate(void (*handler)(void), uint16_t stack) {
    return (struct gate){(uint16_t)(uintptr_t)handler, 8, 0x8e00 | stack, (uint16_t)((uintptr_t)handler >> 16), 0};
}

void set_up_machine(void) {
    /* The first 2 MiB, which hold the image, in pages that leave out the guards. */
    static _Alignas(PAGE) uint64_t pages[512];
    for (uintptr_t n = 0; n < 512; n++) pages[n] = is_guard(n * PAGE) ? 0 : n * PAGE | 3;
    low_table[0] = (uintptr_t)pages | 3;
    __asm__ volatile("mov %%cr3, %%rax; mov %%rax, %%cr3" ::: "rax", "memory");

    /* A task state, for its first interrupt stack. */
    static uint32_t task[26];
    static uint64_t segments[4] = {0, 0x00209a0000000000};
    task[9] = (uint32_t)(uintptr_t)SPARE_STACK_TOP;
    segments[2] = 0x890000000000 | (uintptr_t)task << 16 | (sizeof task - 1);
    struct table gdt = {sizeof segments - 1, segments};
    __asm__ volatile("lgdt %0; ltr %w1" ::"m"(gdt), "r"(16) : "memory");

    static struct gate gates[TIMER_VECTOR + 1];
    gates[DOUBLE_FAULT] = gate(double_fault, 1);
    gates[TIMER_VECTOR] = gate(timer_entry, 0);
    struct table idt = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" ::"m"(idt) : "memory");
}
