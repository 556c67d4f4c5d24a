/* A cave is the unused end of a page of code, where we can put a little of our own. */
#pragma once

#include "process/remote/registers.h"

enum { CAVE_NAME_BYTES = 32, TRAMPOLINE_BYTES = 160 };

/* What a borrowed thread runs. The trampolines lie before it. */
struct cave {
	unsigned char code[RECOVERY_CODE_BYTES];
	char name[CAVE_NAME_BYTES];
	char mark[16];
};

/* These look only in what is never unloaded, and give 0 if there is no room. */
uint64_t find_cave(const struct remote *remote, const registers *original);
/* They stay, so the place must hold zeros, or this same code. */
uint64_t find_room_for_trampolines(const struct remote *remote,
				   const unsigned char code[static TRAMPOLINE_BYTES]);
