/* Preloaded by a namespace test, which must not step the machine's clock. The wall clock is off by
 * the seconds in the file that CLOCK_OFFSET names. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int (*real)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, now);
    const char *path = getenv("CLOCK_OFFSET");
    FILE *file = clock == CLOCK_REALTIME && path ? fopen(path, "re") : nullptr;
    char text[32];
    if (file && fgets(text, sizeof(text), file))
        now->tv_sec += strtol(text, nullptr, 10);
    if (file)
        fclose(file);
    return result;
}
