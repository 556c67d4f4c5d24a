/* Writes a trace as a directory that uftrace reads. Its addresses are made up, one for each name.
 */
#include <inttypes.h>

#include "base/output.h"
#include "base/printer.h"
#include "trace/uftrace_format.h"
#include "view/trace/trace_views.h"

#define PROGRAM_NAME "program"
#define SESSION_ID "0000000000000001"

enum { IMAGE_START = 0x400000, SYMBOL_BYTES = 16 };

struct directory {
	const char *path;
	const struct invoking_user *user;
	struct trace *trace;
	struct error *err;
	struct printer printer;
	uint64_t left_out;
};

static struct output *begin_file(const struct directory *directory, const char *name)
{
	char *path CLEANUP(free) = format_string("%s/%s", directory->path, name);
	struct output *output = output_open(path, directory->user, directory->err);

	if (output)
		output_begin(output);
	return output;
}

/* Times stay above 0, which is the time of each session. */
static void write_event(struct directory *directory, const struct event *event)
{
	struct uftrace_record record = {
		.time = event->time_ns + 1,
		.kind = event->kind == EVENT_ENTER ? UFTRACE_ENTRY : UFTRACE_EXIT,
		.magic = UFTRACE_RECORD_MAGIC,
		.depth = event->depth,
		.address = IMAGE_START + SYMBOL_BYTES * ((uint64_t)event->name + 1),
	};

	if (event->kind > EVENT_WITHDRAWN || event->depth >= UFTRACE_MAX_DEPTH - 1)
		directory->left_out += !event_closes_call(event);
	else
		print_bytes(&directory->printer, (const char *)&record, sizeof(record));
}

/* The threads that share a tid are the programs that one process ran, one after another. */
static int write_data(struct directory *directory, const uint32_t *numbers, size_t count)
{
	char *name CLEANUP(free) =
		format_string("%u.dat", directory->trace->threads.items[*numbers].tid);
	struct output *output CLEANUP(output_free) = begin_file(directory, name);
	int result = 0;

	if (!output)
		return -1;
	directory->printer.out = output->file;
	for (size_t i = 0; i < count && result == 0; i++) {
		struct thread_walk walk CLEANUP_IN_PLACE(thread_walk_free);

		thread_walk_begin(&walk, directory->trace, numbers[i]);
		while ((result = thread_walk_next(&walk, directory->err)) > 0)
			VEC_FOR (event, walk.events)
				write_event(directory, event);
	}
	printer_flush(&directory->printer);
	return result == 0 ? output_flush(output, directory->err) : -1;
}

static int compare_threads(const void *left, const void *right, void *threads)
{
	const struct trace_thread *a = (struct trace_thread *)threads + *(const uint32_t *)left;
	const struct trace_thread *b = (struct trace_thread *)threads + *(const uint32_t *)right;

	return a->tid != b->tid ? COMPARE(a->tid, b->tid) : COMPARE(a->first_ns, b->first_ns);
}

static int write_threads(struct directory *directory, FILE *tasks, FILE *info)
{
	struct trace_thread *threads = directory->trace->threads.items;
	size_t count = directory->trace->threads.count;
	uint32_t *order CLEANUP(free) = allocate(count, sizeof(*order));
	struct int_map sessions CLEANUP_IN_PLACE(int_map_free) = {0};
	size_t tid_count = 0;

	for (uint32_t i = 0; i < count; i++)
		order[i] = i;
	qsort_r(order, count, sizeof(*order), compare_threads, threads);
	for (size_t first = 0, last = 0; first < count; first = last) {
		const struct trace_thread *thread = &threads[order[first]];

		while (last < count && threads[order[last]].tid == thread->tid)
			last++;
		if (write_data(directory, order + first, last - first) != 0)
			return -1;
		if (!(*int_map_place(&sessions, thread->pid))++)
			fprintf(tasks,
				"SESS timestamp=0.000000000 pid=%u sid=" SESSION_ID
				" exename=\"/" PROGRAM_NAME "\"\n",
				thread->pid);
		fprintf(tasks, "TASK timestamp=0.000000000 tid=%u pid=%u\n", thread->tid,
			thread->pid);
		order[tid_count++] = order[first];
	}
	fprintf(info, "taskinfo:lines=2\ntaskinfo:nr_tid=%zu\ntaskinfo:tids=", tid_count);
	for (size_t i = 0; i < tid_count; i++)
		fprintf(info, "%s%u", i ? "," : "", threads[order[i]].tid);
	fputc('\n', info);
	return 0;
}

static void write_symbols(const struct name_table *names, FILE *symbols, FILE *map)
{
	uint64_t address = SYMBOL_BYTES;

	VEC_FOR (name, names->texts) {
		char *printable CLEANUP(free) = text_printable(*name);

		fprintf(symbols, "%016" PRIx64 " T %s\n", address, printable);
		address += SYMBOL_BYTES;
	}
	fprintf(symbols, "%016" PRIx64 " ? __sym_end\n", address);
	fprintf(map, "%x-%" PRIx64 " r-xp 00000000 00:00 0 /" PROGRAM_NAME "\n", IMAGE_START,
		IMAGE_START + address + SYMBOL_BYTES);
	/* uftrace takes what lies above the stack for the kernel. */
	fputs("7ffffffde000-7ffffffff000 rw-p 00000000 00:00 0 [stack]\n", map);
}

int write_uftrace_directory(const char *path, struct trace *trace, const struct invoking_user *user,
			    struct error *err)
{
	struct directory directory = {.path = path, .user = user, .trace = trace, .err = err};
	struct uftrace_header header = {
		.magic = UFTRACE_MAGIC,
		.version = UFTRACE_VERSION,
		.size = sizeof(header),
		.byte_order = UFTRACE_LITTLE_ENDIAN,
		.elf_class = UFTRACE_64_BITS,
		.features = FEATURE_TASK_SESSION | FEATURE_RELATIVE_SYMBOLS | FEATURE_MAX_STACK,
		.info_parts = INFO_EXECUTABLE | INFO_COMMAND | INFO_TASKS,
		.max_depth = UFTRACE_MAX_DEPTH,
	};
	char *title CLEANUP(free) = text_printable(trace_title(trace));

	if (output_make_directory(path, user, err) != 0)
		return -1;

	struct output *info CLEANUP(output_free) = begin_file(&directory, "info");
	struct output *tasks CLEANUP(output_free) = begin_file(&directory, "task.txt");
	struct output *symbols CLEANUP(output_free) = begin_file(&directory, PROGRAM_NAME ".sym");
	struct output *map CLEANUP(output_free) = begin_file(&directory, "sid-" SESSION_ID ".map");

	if (!info || !tasks || !symbols || !map)
		return -1;
	fwrite(&header, sizeof(header), 1, info->file);
	fprintf(info->file, "exename:/" PROGRAM_NAME "\ncmdline:%.1000s\n", title);
	if (write_threads(&directory, tasks->file, info->file) != 0)
		return -1;
	progress_end(&trace->progress);
	write_symbols(&trace->names, symbols->file, map->file);
	if (directory.left_out)
		warn_user(
			trace->options.messages,
			"%" PRIu64
			" events are left out: uftrace's format has no place for instant events, detached spans or depths past %d",
			directory.left_out, UFTRACE_MAX_DEPTH - 1);
	return output_flush(info, err) || output_flush(tasks, err) || output_flush(symbols, err) ||
			       output_flush(map, err)
		       ? -1
		       : 0;
}
