// Makes a process see an AVX2 processor, so that engines with no such option can be timed on one.
//
//     cc -O2 -shared -fPIC benches/hide_avx512.c -o hide_avx512.so
//     LD_PRELOAD=./hide_avx512.so COMMAND
//
// Linux can make `cpuid` fault, on processors that list `cpuid_fault`. The handler answers for it.

#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

// In leaf 7, the bits of AVX-512, AMX, AVX-VNNI and AVX10, for sub-leaves 0 and 1.
static const unsigned HIDDEN[2][4] = {
    {0, 0xdc230000, 0x00005842, 0x03c0010c},
    {0x00a00030, 0, 0, 0x00080530},
};

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2) != 0) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = registers[REG_RAX], sub_leaf = registers[REG_RCX], found[4];
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, sub_leaf, found[0], found[1], found[2], found[3]);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    const int order[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX};
    for (int at = 0; at < 4; at++)
        registers[order[at]] = found[at] & ~(leaf == 7 && sub_leaf < 2 ? HIDDEN[sub_leaf][at] : 0);
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0) != 0) {
        perror("hide_avx512: cannot make cpuid fault");
        _exit(2);
    }
}
