/* The page and descriptor tables of 32-bit x86. */
#include "pc.h"
#include "stacks.h"

enum { CODE = 8, DATA = 16, TASK = 24, FAULT_TASK = 32 };

struct task {
    uint32_t link, rings[6], cr3, eip, eflags, eax, ecx, edx, ebx, esp, ebp, esi, edi;
    uint32_t es, cs, ss, ds, fs, gs, ldt, io;
};

struct gate { uint16_t low, selector, flags, high; };

static uint64_t segment(struct task *task) { return 0x890000000000 | (uint64_t)(uintptr_t)task << 16 | (sizeof *task - 1); }

void set_up_machine(void) {
    /* Pages of 4 MiB, but for the first, which holds the image and leaves out the guards. */
    static _Alignas(PAGE) uint32_t directory[1024], pages[1024];
    for (uint32_t n = 0; n < 1024; n++) pages[n] = is_guard(n * PAGE) ? 0 : n * PAGE | 3;
    for (uint32_t n = 1; n < MAPPED >> 22; n++) directory[n] = n << 22 | 0x83;
    directory[0] = (uintptr_t)pages | 3;
    __asm__ volatile("mov %0, %%cr3; mov %%cr4, %%eax; or $0x10, %%eax; mov %%eax, %%cr4;"
                     "mov %%cr0, %%eax; or $0x80000000, %%eax; mov %%eax, %%cr0" ::"r"(directory) : "eax", "memory");

    /* Only a switch of tasks gives a double fault another stack. */
    static struct task own, faults = {.eflags = 2, .cs = CODE, .ss = DATA, .ds = DATA, .es = DATA};
    static uint64_t segments[5] = {0, 0x00cf9a000000ffff, 0x00cf92000000ffff};
    faults.cr3 = (uintptr_t)directory, faults.eip = (uintptr_t)double_fault, faults.esp = (uintptr_t)SPARE_STACK_TOP;
    segments[TASK / 8] = segment(&own), segments[FAULT_TASK / 8] = segment(&faults);
    struct table gdt = {sizeof segments - 1, segments};
    __asm__ volatile("lgdt %0; ljmp %1, $1f; 1: mov %2, %%ss; mov %2, %%ds; mov %2, %%es; ltr %w3"
                     ::"m"(gdt), "i"(CODE), "r"(DATA), "r"(TASK) : "memory");

    static struct gate gates[TIMER_VECTOR + 1];
    uintptr_t timer = (uintptr_t)timer_entry;
    gates[DOUBLE_FAULT] = (struct gate){0, FAULT_TASK, 0x8500, 0};
    gates[TIMER_VECTOR] = (struct gate){(uint16_t)timer, CODE, 0x8e00, (uint16_t)(timer >> 16)};
    struct table idt = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" ::"m"(idt) : "memory");
}
