/* Enough of NVIDIA's driver to reach the first module. It refuses that, with a code that says what it
   was given. The variable MOCK_CUDA holds the GPU's capability, the driver's release, and the KiB of
   shared memory. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MACHINE_CODE = 901, PLAIN_PTX, OVERLAPPING_PTX };

static int fact(int at) {
    int facts[3];
    sscanf(getenv("MOCK_CUDA"), "%d %d %d", facts, facts + 1, facts + 2);
    return facts[at];
}

int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDriverGetVersion(int *release) { return *release = fact(1), 0; }

int cuDeviceGetAttribute(int *value, int which) {
    *value = which == 75 ? fact(0) / 10 : which == 76 ? fact(0) % 10 : which == 97 ? fact(2) << 10 : 1 << 30;
    return 0;
}

int cuModuleLoadData(void *module, const char *image) {
    if (memcmp(image, "\177ELF", 4) == 0) return MACHINE_CODE;
    return strstr(image, "\ngriddepcontrol.wait;") && strstr(image, ".target sm_90") ? OVERLAPPING_PTX : PLAIN_PTX;
}
