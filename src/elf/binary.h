/* The one cache of executables and libraries. Each is read once, however many processes map it. */
#pragma once

#include <sys/stat.h>

#include "elf/checked_code.h"
#include "elf/namesakes.h"
#include "notes.h"

/* Whose hits in a file count, and so whom its probes may slow. */
enum reach {
	REACH_EACH_PROCESS, /* attached for each process of the target */
	REACH_FOLLOWED,	    /* attached file-wide; counted for the target's processes */
	REACH_EVERYONE,	    /* attached file-wide; counted for all who run it */
};

/* What those who unwind or name a file's code need. It stays whole if the binary is retired. */
struct binary_code {
	struct elf_file *file;
	/* Where its debug files are looked for, or -1. */
	int root_fd;
	/* Absolute, since its debug files are sought beside it from that root. */
	char *path;
	unsigned readers;
	/* These are read on first use. */
	bool has_symbols;
	symbol_table symbols;
	struct namesakes namesakes;
	/* See code/code_names.h. */
	bool has_stubs;
	symbol_table stubs;
};

struct binary {
	/* As the user or the target's process names it. */
	char *path;
	struct stat status;
	/* A process that mapped it when it was read, or 0. */
	pid_t pid;
	/* As a struct inode_finder tells it, or 0. Several mounts may show one, each as its own. */
	uint64_t real_inode;
	/* NULL for a file that is remembered but not kept open, and once retired. */
	struct elf_file *file;
	struct site_list list;
	/* Read only if it has notes. */
	struct checked_code checked;
	/* All zeros unless somebody reads it. */
	struct binary_code code;
	bool is_native;
	bool is_rust;
	enum reach reach;
	/* It was overwritten, deleted or left idle, and has left the cache. */
	bool is_retired;
	/* It stays attached while nobody runs it, so that its next run counts from the start. */
	bool is_awaited;
	/* 0 while it is in use. */
	int64_t idle_since_ns;
	unsigned holders;
	/* Those of them that are no reason to keep it in the cache. */
	unsigned idle_holders;
};

typedef VEC(struct binary *) binary_list;

struct binary_source {
	const char *path;
	/* Else only a file with probes stays open. */
	bool stays_open;
	/* A process that maps the file, or 0. */
	pid_t pid;
	/* 0 to tell files apart by stat. */
	uint64_t real_inode;
};

/*
 * Returns the cache's entry for the open file, and reads the file if there is none. Takes `fd`.
 * The entry stays valid until binary_cache_prune, or for as long as it is held.
 */
struct binary *binary_cache_get(binary_list *cache, int fd, const struct binary_source *source,
				struct error *err);
/* For a file that the user named. Fails with the remedy. */
int open_binary(const char *path, struct error *err);
struct binary *binary_cache_open(binary_list *cache, const char *path, bool stays_open,
				 struct error *err);
/* By stat alone. NULL if the file, as it is now, was not read yet. */
struct binary *binary_cache_find(const binary_list *cache, const struct stat *status);
struct binary *binary_cache_find_inode(const binary_list *cache, uint64_t real_inode);
/* Closes the file, unless an engine has yet to let go of it with binary_detach. */
void binary_cache_retire(binary_list *cache, struct binary *binary);
/*
 * Retires files that nobody holds: the deleted ones, those with sites after a few seconds, since
 * an open file keeps its container's mount alive, and the oldest when there are many. The hold on
 * `only_named`, which may be NULL, does not count.
 */
void binary_cache_prune(binary_list *cache, const struct binary *only_named);

/* An idle hold, which keeps the file open even once it is retired. */
struct binary *binary_attach(struct binary *binary);
void binary_detach(struct binary *binary);
/* Whether the open file was written to since it was read. */
bool binary_has_changed(const struct binary *binary);

/*
 * Holds the binary, and makes its `code` valid until binary_end_reading. If it is not yet, the file
 * is read through `fd`, and `root_fd` is kept; the caller still owns both. False if that fails.
 */
bool binary_begin_reading(struct binary *binary, int fd, int root_fd);
void binary_end_reading(struct binary *binary);
/* These two are for a reader. */
symbol_table *binary_symbols(struct binary *binary);
struct namesakes *binary_namesakes(struct binary *binary);

/* A list holds its members. Returns false if the binary was there already. */
bool binary_list_add(binary_list *list, struct binary *binary);
void binary_list_free(binary_list *list);
/* One with no sites, in no cache, which the caller holds. */
struct binary *binary_new(const char *path, const struct stat *status);
struct binary *binary_hold(struct binary *binary);
void binary_release(struct binary *binary);

/* Fails with the likely reason why `binary`, which may be NULL, has no probes. */
int fail_no_probes(const struct binary *binary, const char *name, struct error *err);

/* By the names that it has when it is installed, and when it is unpacked. */
bool is_our_agent(const char *path);

bool is_same_inode(const struct stat *a, const struct stat *b);
/* Whether both are of one file, which has not changed in between. */
bool is_same_content(const struct stat *a, const struct stat *b);
