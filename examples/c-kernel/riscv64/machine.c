/* QEMU's virt machine on riscv64, with 128 MiB, under OpenSBI. */
#include "machine.h"

#include "stacks.h"

#define RAM 0x80000000ul

enum { RAM_SIZE = 128 << 20, LARGE = 2 << 20, FINISHER = 0x100000, UART = 0x10000000, HERTZ = 10000000 };

int this_cpu(void) { return 0; }

/* Sv39. An entry holds its address shifted right by 2. */
void set_up_machine(void) {
    enum { TABLE = 0x01, LEAF = 0xcf };
    static _Alignas(PAGE) uint64_t top[512], blocks[512], pages[512];
    uintptr_t image = (uintptr_t)stacks & -LARGE;
    for (uintptr_t n = 0; n < 512; n++) {
        blocks[n] = (RAM + n * LARGE) >> 2 | LEAF;
        pages[n] = is_guard(image + n * PAGE) ? 0 : (image + n * PAGE) >> 2 | LEAF;
    }
    blocks[(image - RAM) / LARGE] = (uintptr_t)pages >> 2 | TABLE;
    top[0] = LEAF, top[RAM >> 30] = (uintptr_t)blocks >> 2 | TABLE;
    __asm__ volatile("sfence.vma; csrw satp, %0; sfence.vma" ::"r"(8ul << 60 | (uintptr_t)top / PAGE) : "memory");
}

void print(const char *text) {
    while (*text) *(volatile char *)UART = *text++;
}

_Noreturn void power_off(int passed) {
    for (;;) *(volatile uint32_t *)FINISHER = (passed ? 33 : 35) << 16 | 0x3333;
}

size_t find_ram(const struct start_info *info, struct umalloc_range ram[MOST_RANGES]) {
    (void)info, ram[0] = (struct umalloc_range){RAM, RAM + RAM_SIZE};
    return 1;
}

/* Asks the SBI's timer extension for one interrupt. */
static void arm_timer(void) {
    __asm__ volatile("rdtime a0; add a0, a0, %0; li a6, 0; li a7, 0x54494d45; ecall"
                     ::"r"((uint64_t)HERTZ / 4000) : "a0", "a1", "a6", "a7", "memory");
}

void timer_interrupt(void) {
    tick();
    arm_timer();
}

void start_timer(void) {
    arm_timer();
    __asm__ volatile("csrs sie, %0; csrsi sstatus, 2" ::"r"(1 << 5) : "memory");
}

void stop_timer(void) { __asm__ volatile("csrci sstatus, 2" ::: "memory"); }
