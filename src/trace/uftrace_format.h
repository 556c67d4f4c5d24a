/* The binary parts of a uftrace directory. */
#pragma once

#include <stdint.h>

#define UFTRACE_MAGIC "Ftrace!"

enum {
	UFTRACE_VERSION = 4,
	UFTRACE_LITTLE_ENDIAN = 1,
	UFTRACE_64_BITS = 2,
	UFTRACE_RECORD_MAGIC = 5,
	UFTRACE_MAX_DEPTH = 1024,
	UFTRACE_MOST_ARGUMENT_BYTES = 1024,
	UFTRACE_FIRST_EVENT = 100000,
	FEATURE_TASK_SESSION = 1 << 1,
	FEATURE_RELATIVE_SYMBOLS = 1 << 5,
	FEATURE_MAX_STACK = 1 << 6,
	INFO_EXECUTABLE = 1 << 0,
	INFO_COMMAND = 1 << 3,
	INFO_TASKS = 1 << 7,
};

/* The start of the file "info". */
struct uftrace_header {
	char magic[8];
	uint32_t version;
	uint16_t size;
	uint8_t byte_order;
	uint8_t elf_class;
	uint64_t features;
	uint64_t info_parts;
	uint16_t max_depth;
	uint16_t unused[3];
};

enum uftrace_kind { UFTRACE_ENTRY, UFTRACE_EXIT, UFTRACE_LOST, UFTRACE_EVENT };

struct uftrace_record {
	uint64_t time;
	uint64_t kind : 2;
	uint64_t has_payload : 1;
	uint64_t magic : 3;
	uint64_t depth : 10;
	uint64_t address : 48;
};
