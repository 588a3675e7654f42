/* Starts a Cortex-M, and talks to a debugger or an emulator by semihosting. */
#include <stdint.h>

#include "board.h"

enum { WRITE_TEXT = 0x04, EXIT = 0x20, APPLICATION_EXIT = 0x20026 };

extern uint32_t bss_start[], bss_end[], stack_top[];
int main(void);

static void host(uint32_t operation, const void *argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *label, unsigned number) {
    char digits[16], *first = digits + sizeof digits;
    *--first = 0, *--first = '\n';
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    *--first = ' ';
    host(WRITE_TEXT, label);
    host(WRITE_TEXT, first);
}

int board_fail(const char *message) {
    host(WRITE_TEXT, message);
    host(WRITE_TEXT, "\n");
    return 1;
}

static void stop(int status) {
    uint32_t reason[] = {APPLICATION_EXIT, (uint32_t)status};
    host(EXIT, reason);
}

static void fault(void) {
    stop(board_fail("a fault"));
}

void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* Turns the FPU on. */
    __asm__ volatile("dsb\n isb");
#endif
    for (volatile uint32_t *word = bss_start; word < bss_end; word++)
        *word = 0;
    stop(main());
}

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
