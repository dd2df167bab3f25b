/* What a zone says and does at its limit, on any library. */
#include "library.h"

#include <pthread.h>

enum { SIZE = 256, LIMIT = 10 };

static void *items[LIMIT];
static int ctors, actions;
static uma_zone_t acted_on;

static int ctor(void *mem, int size, void *arg, int flags) { return (void)mem, (void)size, (void)arg, (void)flags, ctors++, 0; }

static uma_zone_t limited(uint32_t flags) {
    uma_zone_t zone = uma_zcreate("mbuf", SIZE, ctor, NULL, NULL, NULL, SIZE - 1, flags);
    CHECK(zone != NULL && !uma_zone_exhausted(zone) && uma_zone_set_max(zone, LIMIT) == LIMIT);
    return zone;
}

static void fill(uma_zone_t zone) {
    for (int n = 0; n < LIMIT; n++) CHECK(!uma_zone_exhausted(zone) && (items[n] = uma_zalloc(zone, 0)) != NULL);
    CHECK(uma_zone_exhausted(zone) && said(""));
}

static void destroy(uma_zone_t zone) {
    for (int n = 0; n < LIMIT; n++) uma_zfree(zone, items[n]);
    CHECK(!uma_zone_exhausted(zone));
    uma_zdestroy(zone);
    CHECK(said(""));
}

static void warnings_come_ever_more_seldom(void) {
    uma_zone_t zone = limited(0);
    uma_zone_set_warning(zone, "kern.ipc.nmbufs limit reached");
    fill(zone);
    CHECK(uma_zalloc(zone, M_NORECLAIM) == NULL && said(""));
    for (int n = 1; n <= 100; n++) {
        CHECK(uma_zalloc(zone, M_NOWAIT) == NULL);
        CHECK(said(n & (n - 1) ? "" : "[zone: mbuf] kern.ipc.nmbufs limit reached\n"));
    }
    uma_zone_set_warning(zone, NULL);
    for (int n = 0; n < 100; n++) CHECK(uma_zalloc(zone, M_NOWAIT) == NULL && said(""));
    destroy(zone);
}

static void try_in_vain(uma_zone_t zone, int pending) {
    acted_on = zone, actions += pending;
    CHECK(uma_zalloc(zone, M_NOWAIT) == NULL);
}

static void free_the_first(uma_zone_t zone, int pending) { acted_on = zone, actions += pending, uma_zfree(zone, items[0]); }

static void an_action_runs_once_for_a_request_and_can_rescue_it(void) {
    uma_zone_t zone = limited(0);
    uma_zone_set_maxaction(zone, try_in_vain);
    fill(zone);
    CHECK(uma_zalloc(zone, M_NORECLAIM) == NULL && actions == 0);
    CHECK(uma_zalloc(zone, M_NOWAIT) == NULL && actions == 1 && acted_on == zone);
    uma_zone_set_maxaction(zone, free_the_first);
    CHECK((items[0] = uma_zalloc(zone, M_NOWAIT)) != NULL && actions == 2);
    CHECK((items[0] = uma_zalloc(zone, M_WAITOK)) != NULL && actions == 3);
    uma_zone_set_maxaction(zone, NULL);
    CHECK(uma_zalloc(zone, M_NOWAIT) == NULL && actions == 3);
    destroy(zone);
}

static void the_alarm_outlasts_a_change_to_smr(void) {
    smr_t smr = smr_create("readers", 0, 0);
    uma_zone_t zone = limited(0);
    uma_zone_set_warning(zone, "full"), uma_zone_set_maxaction(zone, free_the_first);
    uma_zone_set_smr(zone, smr);
    fill(zone);
    CHECK((items[0] = uma_zalloc_smr(zone, M_NOWAIT)) != NULL && acted_on == zone && said("full"));
    destroy(zone);
    smr_destroy(smr);
}

static void *free_later(void *zone) {
    usleep(20000);
    void *item = items[0];
    items[0] = NULL;
    (uma_zone_get_smr(zone) ? uma_zfree_smr : uma_zfree)(zone, item);
    return NULL;
}

static void waiting_ends_with_a_free_and_keeps_nothing(void) {
    const uint32_t kinds[] = {0, UMA_ZONE_SMR};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        pthread_t thread;
        uma_zone_t zone = limited(kinds[i]);
        uma_zwait(zone);
        fill(zone);
        int before = ctors;
        CHECK(pthread_create(&thread, NULL, free_later, zone) == 0);
        uma_zwait(zone);
        CHECK(items[0] == NULL && pthread_join(thread, NULL) == 0);
        CHECK(ctors == before && uma_zone_get_cur(zone) == LIMIT - 1 && !uma_zone_exhausted(zone));
        destroy(zone);
    }
}

static void memory_follows_the_keg(void) {
    uma_zone_t zone = limited(0);
    CHECK(uma_zone_memory(zone) == 0);
    fill(zone);
    CHECK(uma_zone_memory(zone) >= LIMIT * SIZE && uma_zone_memory(zone) <= 4 * LIMIT * SIZE);
    for (int n = 0; n < LIMIT; n++) uma_zfree(zone, items[n]), items[n] = NULL;
    uma_zone_reclaim(zone, UMA_RECLAIM_DRAIN_CPU);
    CHECK(uma_zone_memory(zone) == 0);
    destroy(zone);
}

static void a_null_zone_is_refused(void) {
    CHECK(uma_zone_exhausted(NULL) == 0 && said("uma_zone_exhausted: the zone is NULL"));
    CHECK(uma_zone_memory(NULL) == 0 && said("uma_zone_memory: the zone is NULL"));
    CHECK((uma_zwait(NULL), said("uma_zwait: the zone is NULL")));
    CHECK((uma_zone_set_warning(NULL, ""), said("uma_zone_set_warning: the zone is NULL")));
    CHECK((uma_zone_set_maxaction(NULL, NULL), said("uma_zone_set_maxaction: the zone is NULL")));
}

int main(void) {
    set_up();
    RUN(warnings_come_ever_more_seldom);
    RUN(an_action_runs_once_for_a_request_and_can_rescue_it);
    RUN(the_alarm_outlasts_a_change_to_smr);
    RUN(waiting_ends_with_a_free_and_keeps_nothing);
    RUN(memory_follows_the_keg);
    RUN(a_null_zone_is_refused);
    CHECK(umalloc_check() == 0 && said(""));
}
