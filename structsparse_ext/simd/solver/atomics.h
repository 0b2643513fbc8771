/* The counters through which threads share work, and how a thread waits for one. */
#ifndef SS_ATOMICS_H
#define SS_ATOMICS_H

#include <stdint.h>

#ifdef _MSC_VER
#include <intrin.h>

static inline int64_t ss_load(volatile int64_t *p) { return _InterlockedCompareExchange64(p, 0, 0); }
static inline void ss_add(volatile int64_t *p, int64_t amount) { _InterlockedExchangeAdd64(p, amount); }
static inline int ss_replace(volatile int64_t *p, int64_t old, int64_t value) {
    return _InterlockedCompareExchange64(p, value, old) == old;
}
#else
static inline int64_t ss_load(int64_t *p) { return __atomic_load_n(p, __ATOMIC_ACQUIRE); }
static inline void ss_add(int64_t *p, int64_t amount) { __atomic_fetch_add(p, amount, __ATOMIC_ACQ_REL); }
static inline int ss_replace(int64_t *p, int64_t old, int64_t value) {
    return __atomic_compare_exchange_n(p, &old, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}
#endif

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static inline void ss_yield(void) { SwitchToThread(); }
static inline void ss_nap(void) { Sleep(1); }
#else
#include <sched.h>
#include <time.h>

static inline void ss_yield(void) { sched_yield(); }
static inline void ss_nap(void) { nanosleep(&(struct timespec){0, 100000}, NULL); }
#endif

#endif
