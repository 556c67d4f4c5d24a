/* The text files of a uftrace directory: its threads, and what each address of theirs is called. */
#pragma once

#include "elf/symbols.h"
#include "trace/trace.h"

struct uftrace_module {
	char *name;
	bool is_read;
	symbol_table symbols;
};

/* One program's run in one process. */
struct uftrace_session {
	uint64_t start_ns;
	uint32_t pid;
	char id[40];
	char *executable;
	VEC(struct uftrace_mapping) mappings;
	/* Those of dlopen, also in forked children, in the order of time. */
	VEC(struct uftrace_library) libraries;
	/* The name, plus one, of an address in `mappings`. */
	struct int_map names;
};

/* What addresses mean to one thread, until its process calls exec or dlopen. */
struct uftrace_scope {
	uint32_t pid;
	struct uftrace_session *session;
	size_t library_count;
	uint64_t until_ns;
	/* The name, plus one, of any other address. */
	struct int_map names;
};

struct uftrace_index {
	struct trace *trace;
	int directory_fd;
	bool has_relative_symbols;
	/* Sorted by process and time. */
	VEC(struct uftrace_session) sessions;
	/* A forked process's parent, and when it was forked. */
	struct int_map parents;
	struct int_map fork_times;
	struct int_map pids_of_threads;
	struct name_table module_names;
	VEC(struct uftrace_module) modules;
	/* With --exe, these take the place of the main program's .sym file. */
	symbol_table given_symbols;
	uint64_t load_address;
};

/* Fills the trace's threads too. The first three fields must be set. */
int uftrace_index_read(struct uftrace_index *index, struct error *err);
void uftrace_index_free(struct uftrace_index *index);

/* The times must not fall from one call to the next. */
uint32_t uftrace_name_of(struct uftrace_index *index, struct uftrace_scope *scope, uint64_t time_ns,
			 uint64_t address);
/* Whether a file of the process may be loaded there. */
bool uftrace_is_mapped(const struct uftrace_index *index, uint32_t pid, uint64_t time_ns,
		       uint64_t address);

/* Adds every name of the symbol files, so that a filter can be checked before any event is read. */
void uftrace_index_add_all_names(struct uftrace_index *index);
