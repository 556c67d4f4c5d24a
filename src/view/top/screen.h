/* The terminal, through ncurses. It is put back as it was however rust_perf ends, short of SIGKILL.
 */
#pragma once

#include "base/error.h"

enum ink { INK_PLAIN, INK_HEADING, INK_CHOSEN, INK_CHART, INK_WARNING };

enum screen_key {
	KEY_NONE = -1,
	SCREEN_UP = 0x1000,
	SCREEN_DOWN,
	SCREEN_LEFT,
	SCREEN_RIGHT,
	SCREEN_PAGE_UP,
	SCREEN_PAGE_DOWN,
	SCREEN_HOME,
	SCREEN_END,
	SCREEN_ERASE,
	SCREEN_OTHER,
	SCREEN_GONE
};

/* Fails if there is no terminal that can do it. Changes nothing. */
int screen_check(struct error *err);
/* Returns a descriptor that is readable when there is a key. */
int screen_open(void);
/* Only this waits for the terminal. */
void screen_close(void);

/* As they were at the last screen_clear. */
int screen_rows(void);
int screen_columns(void);
void screen_clear(void);
void screen_show(void);

/* Cut or padded to `width` columns, and to the screen. A negative width aligns it to the right. */
void screen_put(int row, int column, int width, enum ink ink, const char *text);

/* One column for a share from 0 to 1: a bar's height, or a shade. Only 0 is blank. */
const char *screen_bar(double share);
const char *screen_shade(double share);

/* A byte, one of `enum screen_key`, or KEY_NONE at once. A change of size is SCREEN_OTHER. */
int screen_read_key(void);
