#include "engine/injected/file_watch.h"

#include <fcntl.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "process/follow.h"
#include "process/service.h"

/* From the kernel's word to when the file shows in /proc, at the latest. */
#define PATIENCE_NS (20 * NS_PER_MS)

static void mark(const struct file_watch *watch, const struct binary *binary, uint64_t events)
{
	if (binary->file)
		fanotify_mark(watch->fd, FAN_MARK_ADD, events, AT_FDCWD,
			      fd_path(binary->file->fd).text);
}

struct file_watch file_watch_new(const struct binary *library)
{
	struct file_watch watch = {
		fanotify_init(FAN_CLASS_NOTIF | FAN_REPORT_FID | FAN_CLOEXEC | FAN_NONBLOCK,
			      O_RDONLY),
		.library = library};

	if (library)
		mark(&watch, library, FAN_OPEN);
	return watch;
}

void file_watch_add_program(const struct file_watch *watch, const struct binary *executable)
{
	mark(watch, executable, FAN_OPEN_EXEC);
}

/* Only root is told which other process it was. */
static bool may_be_targets(const struct file_watch *watch, struct target *target, pid_t pid)
{
	struct process *process = follow_find(target, pid);

	if (watch->library || !is_service(target->options))
		return !watch->library || !pid || process;
	/* Such as a shell, whose exec nothing else tells of. */
	if (process)
		process->started_ns = process->next_look_ns = monotonic_ns();
	return !pid || service_may_hold(target, pid);
}

void file_watch_listen(struct file_watch *watch, struct target *target)
{
	struct fanotify_event_metadata event;
	char events[4096];

	if (!watch->unseen)
		watch->unseen_since_ns = monotonic_ns();
	for (ssize_t size; (size = read(watch->fd, events, sizeof(events))) > 0;) {
		for (const char *at = events; at < events + size; at += event.event_len) {
			memcpy(&event, at, sizeof(event));
			watch->unseen += may_be_targets(watch, target, event.pid);
		}
	}
}

void file_watch_settle(struct file_watch *watch, size_t found, int64_t scan_ns,
		       const struct target *target)
{
	const char *path = watch->library ? watch->library->path : target_name(target);

	watch->unseen -= MIN(watch->unseen, found);
	if (scan_ns - watch->unseen_since_ns <= PATIENCE_NS || !TAKE_LEAVING(watch->unseen, 0))
		return;
	if (!watch->library && is_service(target->options))
		report_gap(
			target->messages, (struct gap_place){0},
			"a process that may belong to the target ran one of its programs, and ended or lost its parent before it could be attached; use --engine kernel");
	else
		report_gap(
			target->messages, (struct gap_place){.path = path},
			"%s %s before it could be attached; launch the program (-- ./program), or use --engine kernel",
			path,
			watch->library ? "was opened, and may have been loaded and unloaded"
				       : "was run, and ended");
}
