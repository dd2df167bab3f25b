// The header as C++: it compiles without a warning, and its functions link.
#include "umalloc.h"

static_assert(UMA_ALIGN_PTR == sizeof(void *) - 1, "alignment is a mask");

int main() {
    auto ctor = [](void *mem, int, void *arg, int) { return *static_cast<void **>(mem) = arg, 0; };
    uma_zone_t zone = uma_zcreate("c++", 8, ctor, nullptr, nullptr, nullptr, UMA_ALIGN_PTR, 0);
    void *item = uma_zalloc_arg(zone, &zone, M_WAITOK);
    return *static_cast<void **>(item) == &zone && umalloc_get_totals().used > 0 ? 0 : 1;
}
