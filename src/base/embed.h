/* Builds a file of the source tree into the program, as a string. */
#pragma once

/* The Makefile makes every object that uses this depend on all of web/. */
#define EMBED_TEXT(name, path)                                                                     \
	__asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection\n"); \
	extern const char name[] __attribute__((visibility("hidden")))
