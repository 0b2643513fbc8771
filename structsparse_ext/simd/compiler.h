/* Hints that compilers spell differently. */
#ifndef SS_COMPILER_H
#define SS_COMPILER_H

#if defined(_MSC_VER) && !defined(__clang__)
#define INLINE static __forceinline
#define OUTLINED static __declspec(noinline)
#define UNROLL
#define ROLLED
#define PREFETCH(p) ((void)(p))
#define PREFETCH_FAR(p) ((void)(p))
#define PREFETCH_ONCE(p) ((void)(p))
#else
#define INLINE static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline, unused))
#define UNROLL _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#define PREFETCH(p) __builtin_prefetch(p)
#define PREFETCH_FAR(p) __builtin_prefetch(p, 0, 2) /* into L2 */
#define PREFETCH_ONCE(p) __builtin_prefetch(p, 0, 0) /* into L1, and not to be kept in L2 */
#endif

/* A name or a string made from a macro's value. */
#define SS_JOIN(prefix, build) prefix##build
#define SS_NAMED(prefix, build) SS_JOIN(prefix, build)
#define SS_QUOTE(build) #build
#define SS_TEXT(build) SS_QUOTE(build)

#endif
