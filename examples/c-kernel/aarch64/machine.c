/* QEMU's virt machine on aarch64, with 128 MiB and a GICv2. */
#include "machine.h"

#include "stacks.h"

#define DEVICE(address) (*(volatile uint32_t *)(uintptr_t)(address))
#define SET(name, value) __asm__ volatile("msr " #name ", %0; isb" ::"r"((uint64_t)(value)) : "memory")

enum { RAM = 0x40000000, RAM_SIZE = 128 << 20, LARGE = 2 << 20, UART = 0x09000000, TIMER = 27 };
enum { DISTRIBUTOR = 0x08000000, INTERFACE = 0x08010000 };

/* As in FreeBSD, x18 points at this CPU's data for as long as the kernel runs. */
static struct cpu { int number; } boot_cpu;

int this_cpu(void) {
    struct cpu *cpu;
    __asm__ volatile("mov %0, x18" : "=r"(cpu));
    if (cpu != &boot_cpu) print("FAIL: x18 has changed\n"), power_off(0);
    return cpu->number;
}

/* The heap's atomic instructions need the MMU and the data cache on. */
void set_up_machine(void) {
    enum { TABLE = 3, DEVICE_BLOCK = 0x401, MEMORY_BLOCK = 0x705, MEMORY_PAGE = 0x707 };
    static _Alignas(PAGE) uint64_t top[512], blocks[512], pages[512];
    uintptr_t image = (uintptr_t)stacks & -LARGE;
    for (uintptr_t n = 0; n < 512; n++) {
        blocks[n] = (RAM + n * LARGE) | MEMORY_BLOCK;
        pages[n] = is_guard(image + n * PAGE) ? 0 : (image + n * PAGE) | MEMORY_PAGE;
    }
    blocks[(image - RAM) / LARGE] = (uintptr_t)pages | TABLE;
    top[0] = DEVICE_BLOCK, top[1] = (uintptr_t)blocks | TABLE;

    uint64_t control;
    __asm__ volatile("mov x18, %1; dsb sy; tlbi vmalle1; mrs %0, sctlr_el1" : "=r"(control) : "r"(&boot_cpu) : "memory");
    SET(mair_el1, 0xff00);     /* attribute 0 is a device, and 1 is write-back memory */
    SET(tcr_el1, 0x200803519); /* 39-bit addresses, pages of 4 KiB, no upper half */
    SET(ttbr0_el1, top);
    SET(sctlr_el1, control | 0x1005); /* both caches, and the MMU */
}

void print(const char *text) {
    while (*text) DEVICE(UART) = (uint8_t)*text++;
}

_Noreturn void power_off(int passed) {
    uint64_t exit[] = {0x20026, passed ? 33 : 35}; /* for semihosting's SYS_EXIT */
    for (;;) __asm__ volatile("mov x1, %0; mov x0, #0x18; hlt #0xf000" ::"r"(exit) : "x0", "x1", "memory");
}

size_t find_ram(const struct start_info *info, struct umalloc_range ram[MOST_RANGES]) {
    (void)info, ram[0] = (struct umalloc_range){RAM, RAM + RAM_SIZE};
    return 1;
}

static void arm_timer(void) {
    uint64_t hertz;
    __asm__ volatile("mrs %0, cntfrq_el0" : "=r"(hertz));
    SET(cntv_tval_el0, hertz / 4000);
    SET(cntv_ctl_el0, 1);
}

void timer_interrupt(void) {
    uint32_t token = DEVICE(INTERFACE + 0x0c);
    tick();
    arm_timer();
    DEVICE(INTERFACE + 0x10) = token;
}

void start_timer(void) {
    DEVICE(DISTRIBUTOR) = 1, DEVICE(DISTRIBUTOR + 0x100) = 1 << TIMER;
    DEVICE(INTERFACE + 4) = 0xff, DEVICE(INTERFACE) = 1;
    arm_timer();
    __asm__ volatile("msr daifclr, #2" ::: "memory");
}

void stop_timer(void) { __asm__ volatile("msr daifset, #2" ::: "memory"); }
