/* Writes a line, such as "label 7", to the debugger or the emulator. */
void board_print(const char *label, unsigned number);

/* Writes the message, and gives 1. */
int board_fail(const char *message);
