#include "machine.h"

struct start_info {
    uint32_t magic, version, flags, module_count;
    uint64_t modules, command_line, rsdp, map;
    uint32_t map_entries;
};

struct map_entry {
    uint64_t start, size;
    uint32_t type, reserved;
};

enum { RAM = 1, MAPPED = 1 << 30, TIMER_VECTOR = 32 };

extern char image_end[];

static void out(uint16_t port, uint8_t value) { __asm__ volatile("outb %0, %1" ::"a"(value), "Nd"(port)); }

void print(const char *text) {
    while (*text) out(0x3f8, (uint8_t)*text++);
}

_Noreturn void power_off(int passed) {
    for (;;) out(0xf4, passed ? 0x10 : 0x11);
}

/* QEMU puts the start info and its map below the kernel, so neither is given away. */
void for_free_memory(const struct start_info *info, void (*take)(void *start, size_t size)) {
    const struct map_entry *map = (const struct map_entry *)info->map;
    for (uint32_t index = 0; index < info->map_entries; index++) {
        uint64_t start = map[index].start, end = start + map[index].size;
        if (start < (uintptr_t)image_end) start = (uintptr_t)image_end;
        if (end > MAPPED) end = MAPPED;
        if (map[index].type == RAM && start < end) take((void *)start, end - start);
    }
}

static void (*on_tick)(void);

__attribute__((interrupt)) static void timer_interrupt(void *frame) {
    (void)frame;
    on_tick();
    out(0x20, 0x20);
}

void start_timer(void (*tick)(void)) {
    static struct { uint16_t low, selector, flags, middle; uint64_t high; } gates[TIMER_VECTOR + 1];
    uintptr_t handler = (uintptr_t)timer_interrupt;
    on_tick = tick;
    gates[TIMER_VECTOR] = (__typeof__(*gates)){(uint16_t)handler, 8, 0x8e00, (uint16_t)(handler >> 16), 0};
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" ::"m"(table) : "memory");

    /* The interrupt controller: only line 0, at TIMER_VECTOR. Then the timer, at 4 kHz. */
    out(0x20, 0x11), out(0x21, TIMER_VECTOR), out(0x21, 4), out(0x21, 1), out(0x21, 0xfe);
    out(0x43, 0x34), out(0x40, 298 & 0xff), out(0x40, 298 >> 8);
    __asm__ volatile("sti" ::: "memory");
}

void stop_timer(void) { __asm__ volatile("cli" ::: "memory"); }
