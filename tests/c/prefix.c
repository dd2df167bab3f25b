/* A kernel with a kmalloc and a kfree of its own, as xv6 has, beside the archive with the prefix um_. */
#include "check.h"
#include "umalloc.h"

static int own_calls;

char *kmalloc(void) { return own_calls++, NULL; }
void kfree(int page) { own_calls += page; }

int main(void) {
    static char memory[1 << 20];
    CHECK(um_umalloc_add_region(memory, sizeof memory) == 0);
    uma_zone_t zone = um_uma_zcreate("proc", 200, NULL, NULL, NULL, NULL, UMA_ALIGN_PTR, 0);
    void *block = um_kmalloc(100, M_NOWAIT), *item = um_uma_zalloc(zone, M_NOWAIT);
    CHECK(block != NULL && item != NULL && kmalloc() == NULL);
    um_kfree(block), um_uma_zfree(zone, item), kfree(1);
    CHECK(own_calls == 2 && um_umalloc_get_totals().used == 0);
    puts("ok a_prefix_leaves_the_kernel_its_own_names");
}
