#include "stacks.h"

#include "machine.h"

_Alignas(PAGE) char stacks[5 * PAGE];

int is_guard(uintptr_t address) {
    uintptr_t page = (address - (uintptr_t)stacks) / PAGE;
    return page == 0 || page == 2;
}

_Noreturn void fault(uintptr_t address) {
    print(is_guard(address) ? "FAIL: a stack overflowed into its guard\n" : "FAIL: a fault\n");
    power_off(0);
}
