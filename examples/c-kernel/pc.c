/* A PC's devices and memory map, in 32 or 64 bits. */
#include "pc.h"

#include "machine.h"
#include "stacks.h"

struct start_info {
    uint32_t magic, version, flags, module_count;
    uint64_t modules, command_line, rsdp, map;
    uint32_t map_entries;
};

struct map_entry {
    uint64_t start, size;
    uint32_t type, reserved;
};

enum { RAM = 1 };

static void out(uint16_t port, uint8_t value) { __asm__ volatile("outb %0, %1" ::"a"(value), "Nd"(port)); }

void print(const char *text) {
    while (*text) out(0x3f8, (uint8_t)*text++);
}

_Noreturn void power_off(int passed) {
    for (;;) out(0xf4, passed ? 0x10 : 0x11);
}

/* QEMU puts the start info and its map below the kernel, so neither is given away. */
size_t find_ram(const struct start_info *info, struct umalloc_range ram[MOST_RANGES]) {
    const struct map_entry *map = (const struct map_entry *)(uintptr_t)info->map;
    size_t count = 0;
    for (uint32_t index = 0; index < info->map_entries && count < MOST_RANGES; index++) {
        uint64_t start = map[index].start, end = start + map[index].size;
        if (end > MAPPED) end = MAPPED;
        if (map[index].type == RAM && start < end) ram[count++] = (struct umalloc_range){start, end};
    }
    return count;
}

int this_cpu(void) { return 0; }

_Noreturn void double_fault(void) {
    uintptr_t address;
    __asm__ volatile("mov %%cr2, %0" : "=r"(address));
    fault(address);
}

void timer_interrupt(void) {
    tick();
    out(0x20, 0x20);
}

void start_timer(void) {
    /* The interrupt controller: only line 0, at TIMER_VECTOR. Then the timer, at 4 kHz. */
    out(0x20, 0x11), out(0x21, TIMER_VECTOR), out(0x21, 4), out(0x21, 1), out(0x21, 0xfe);
    out(0x43, 0x34), out(0x40, 298 & 0xff), out(0x40, 298 >> 8);
    __asm__ volatile("sti" ::: "memory");
}

void stop_timer(void) { __asm__ volatile("cli" ::: "memory"); }
