/* Runs a network of cmsis_network.py once in QEMU, and prints its ticks and its outputs. */
#include <stdint.h>

extern const uint32_t input_bytes, output_bytes;
void prepare(void);
const int8_t *infer(void);

static int semihost(int operation, uintptr_t argument) {
    register int result __asm__("r0") = operation;
    register uintptr_t block __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
    return result;
}

static void print(const void *bytes, uint32_t length) {
    uintptr_t open[] = {(uintptr_t)":tt", 5, 3};
    uintptr_t write[] = {semihost(1, (uintptr_t)open), (uintptr_t)bytes, length};
    semihost(5, (uintptr_t)write);
}

static uint32_t now(void) {
    __asm__ volatile("" ::: "memory");
    uint32_t ticks = *(volatile uint32_t *)COUNTER;
    __asm__ volatile("" ::: "memory");
    return ticks;
}

__attribute__((noinline)) static void measure(void) {
    prepare();
    uint32_t passes = 100000, first = now();
    __asm__ volatile("1: subs %0, #1\n bne 1b" : "+r"(passes)::"cc");
    uint32_t second = now();
    const int8_t *outputs = infer();
    uint32_t record[] = {now() - second, second - first, 200000, input_bytes};
    print(record, sizeof record);
    print(outputs, output_bytes);
}

static void start(void) {
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20; /* Turns on floats and vectors. */
    measure();
    semihost(0x18, 0x20026);
}

__attribute__((used, section(".vectors"))) static void (*const vectors[])(void) = {
    (void (*)(void))0x20080000, start};
