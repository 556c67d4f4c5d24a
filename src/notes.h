/* Probe sites of one ELF file, read from its .note.stapsdt and .note.rust_perf sections. */
#pragma once

#include <stdint.h>

#include "elf/elf_file.h"

enum { MAX_SITES_IN_FILE = 1000000 };

/* What the side note says an argument is. */
enum {
	HIDDEN_KEY = 'k',
	HIDDEN_LABEL = 's',
	HIDDEN_SIZED_LABEL = 'p',
	HIDDEN_LENGTH = 'n',
	/* Of a future. The key of a poll has a letter of its own. */
	HIDDEN_IS_CANCELLED = 'c',
	HIDDEN_MARK_OF_FUTURE = 'f',
	HIDDEN_POLLED_KEY = 'q',
	/* Of the `tracing` layer. */
	HIDDEN_NAME_HASH = 'h',
	HIDDEN_MODULE = 'm',
	HIDDEN_MODULE_LENGTH = 'l',
};

/* The probes of the `tracing` layer are those of one future, with this provider and name. */
#define LAYER_PROVIDER "rust_perf_layer"
#define LAYER_SPAN "span"
/* Its reports: that it sees every span, or that a filter shows it a span only at times. */
#define LAYER_SEES_ALL "sees_all"
#define LAYER_FILTER_VARIES "filter_varies"

struct site {
	char *provider;
	char *name;
	/* Operands as the assembler wrote them, with spaces between. */
	char *arguments;
	/* Addresses as the file is linked, and their places in it. No semaphore is 0 in both. */
	uint64_t address;
	uint64_t file_offset;
	uint64_t semaphore_address;
	uint64_t semaphore_file_offset;
	uint8_t nop_bytes;
	/* The no-op at the site is followed by the 10-byte one. */
	bool has_long_nop;

	/* From the side note. Without one, all of these are 0 or empty. */
	uint16_t patch_distance;
	uint16_t float_arguments;
	/* A letter for each hidden argument at the end of the list. */
	char hidden[8];
	/* Of a start: where it is in the source, or NULL. */
	char *place;
};

struct site_list {
	/* Sorted by provider, name and address. */
	VEC(struct site) sites;
	/* provider:name of each note that points at code other than a no-op. Sorted. */
	string_list misplaced;
	/* There are semaphores but no notes, which is the work of a linker or of strip. */
	bool has_lost_notes;
};

/*
 * Reads every site that lies on a no-op in the file's code. A file without notes gives an empty
 * list, not an error. `path` is only for messages.
 */
int notes_read(const struct elf_file *file, const char *path, struct site_list *list,
	       struct error *err);
void site_list_sort(struct site_list *list);
void site_list_free(struct site_list *list);

/* The sites of one probe, which lie side by side. */
struct site *site_list_find(const struct site_list *list, const char *provider, const char *name,
			    size_t *count);
bool site_list_has_misplaced(const struct site_list *list, const char *provider, const char *name);
