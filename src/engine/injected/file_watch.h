/*
 * Hears when a program is run or a library is opened, so that one which is gone before it is seen
 * is still a gap. Before Linux 5.13 that takes root.
 */
#pragma once

#include "process/target.h"

struct file_watch {
	/* It is readable when there is news. */
	int fd;
	/* NULL for the watch on programs. */
	const struct binary *library;
	/* Uses that no scan has found yet, and since when. */
	size_t unseen;
	int64_t unseen_since_ns;
};

struct file_watch file_watch_new(const struct binary *library);
void file_watch_add_program(const struct file_watch *watch, const struct binary *executable);
void file_watch_listen(struct file_watch *watch, struct target *target);
/* Of the uses that a scan which began at `scan_ns` should have found, the others are a gap. */
void file_watch_settle(struct file_watch *watch, size_t found, int64_t scan_ns,
		       const struct target *target);
