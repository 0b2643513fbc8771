/* Binds libm's functions to their first versions, so that a wheel from a new Linux loads on an old one.
 * In a new glibc those versions are the current code behind a wrapper that reports errors the old way.
 * This comes before Python.h, and so must include nothing.
 */
#if defined(__x86_64__)
#define SS_FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define SS_FIRST_GLIBC "GLIBC_2.17"
#else
#error "old_glibc is for x86-64 and 64-bit Arm"
#endif

#define SS_FIRST_VERSION(name) __asm__(".symver " #name ", " #name "@" SS_FIRST_GLIBC);

/* Each was given a new version after glibc 2.17. */
SS_FIRST_VERSION(exp)
SS_FIRST_VERSION(expf)
SS_FIRST_VERSION(exp2)
SS_FIRST_VERSION(exp2f)
SS_FIRST_VERSION(fmod)
SS_FIRST_VERSION(fmodf)
SS_FIRST_VERSION(hypot)
SS_FIRST_VERSION(hypotf)
SS_FIRST_VERSION(log)
SS_FIRST_VERSION(logf)
SS_FIRST_VERSION(log2)
SS_FIRST_VERSION(log2f)
SS_FIRST_VERSION(pow)
SS_FIRST_VERSION(powf)
