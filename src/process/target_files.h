/*
 * Reads files into a target's cache, once for each inode that uprobes tell apart. Each replica of
 * a container has a mount of its own, and stat gives the one file of their image a device in each.
 */
#pragma once

#include "process/target.h"

/* Also joins the files that were read so far and turn out to be one. */
void target_use_inode_finder(struct target *target, struct inode_finder finder);
/* These give 0 without a finder. */
uint64_t target_mapped_inode(const struct target *target, pid_t pid, uint64_t address);
uint64_t target_real_inode(const struct target *target, int fd);

/* As binary_cache_get. `pid` is a process that maps the file, or 0. */
struct binary *target_read_file(struct target *target, int fd, const char *path, pid_t pid,
				struct error *err);
struct binary *target_read_path(struct target *target, const char *path, struct error *err);
/* For -n PATH: whether a process runs that file, by whichever mount, or one that it replaced. */
bool target_runs_named_file(const struct target *target, pid_t pid);

/* Whether its descriptor no longer leads to what was read: it was written to, or copied up. */
bool target_file_is_stale(const struct target *target, const struct binary *binary);

/* Makes it an executable of the target's. Under -n only the latest stays awaited. */
void target_await(struct target *target, struct binary *binary, enum reach reach);

/* Reads again the paths that the user named, where another file has taken them, and prunes. */
void target_refresh_files(struct target *target);
