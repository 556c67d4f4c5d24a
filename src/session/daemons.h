/*
 * Keeps a run going after its command has ended, while a process that the command left behind has
 * something to time. Such a daemon is never signalled, and keeps the parent that it has untraced.
 */
#pragma once

#include "engine/engine.h"

/* Set `target`, `spans`, `fd` to -1 and `due_ns` to NEVER. */
struct daemon_watch {
	struct target *target;
	/* NULL for a run that only samples. */
	struct span_set *spans;
	/* There is work when this is readable, and at `due_ns`. */
	int fd;
	int64_t due_ns;
	/* The one for whose sake the run goes on, or 0. `fd` tells of its end. */
	pid_t pid;
	/* The last that was, which may be on its way to another program. */
	pid_t former_pid;
	/* These are 0 while the command runs. The second is when the last daemon was seen. */
	int64_t began_ns;
	int64_t needed_ns;
	bool has_told;
};

/* For a command that has ended: whether the next two have work. */
bool daemons_are_due(const struct daemon_watch *watch);
/* Looks again at the one that is followed. If that no longer counts, call daemons_look. */
bool daemon_goes_on(struct daemon_watch *watch);
/* Takes all that descend from the command. Returns whether the run goes on. */
bool daemons_look(struct daemon_watch *watch, const process_ids *descendants);
void daemon_watch_free(struct daemon_watch *watch);
