// A plugin for qemu-aarch64 7.2 to 8.2 that counts how often each basic block runs between the
// program's first two calls of getppid. It then logs a line for each: its count, and its code.
// Debian ships no header for plugins, so the few functions are declared here.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t Id;
void qemu_plugin_register_vcpu_tb_trans_cb(Id, void (*)(Id, void *));
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int operation, void *to, uint64_t);
void qemu_plugin_register_vcpu_syscall_cb(Id, void (*)(Id, unsigned, int64_t));
size_t qemu_plugin_tb_n_insns(const void *block);
uint64_t qemu_plugin_tb_vaddr(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
const void *qemu_plugin_insn_data(const void *instruction);
void qemu_plugin_outs(const char *);

enum { ADD = 0, GETPPID = 173 };
int qemu_plugin_version = 1;

static struct Block {
    struct Block *next;
    uint64_t count, address;
    size_t length;
    uint32_t code[];
} *blocks;

static void translated(Id id, void *translation) {
    size_t length = qemu_plugin_tb_n_insns(translation);
    struct Block *block = malloc(sizeof *block + 4 * length);
    if (!block) abort();
    *block = (struct Block){blocks, 0, qemu_plugin_tb_vaddr(translation), length};
    for (size_t at = 0; at < length; at++)
        memcpy(&block->code[at], qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translation, at)), 4);
    qemu_plugin_register_vcpu_tb_exec_inline(translation, ADD, &block->count, 1);
    blocks = block;
}

static void log_block(const struct Block *block) {
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 " %" PRIx64, block->count, block->address);
    qemu_plugin_outs(text);
    for (size_t at = 0; at < block->length; at++) {
        snprintf(text, sizeof text, " %08" PRIx32, block->code[at]);
        qemu_plugin_outs(text);
    }
    qemu_plugin_outs("\n");
}

static void called(Id id, unsigned processor, int64_t call) {
    static int marks;
    if (call != GETPPID) return;
    marks++;
    for (struct Block *block = blocks; block; block = block->next) {
        if (marks == 2 && block->count) log_block(block);
        block->count = 0;
    }
}

int qemu_plugin_install(Id id, const void *information, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    return 0;
}
