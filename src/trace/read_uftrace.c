/* Reads the directories of uftrace, and those of rftrace, which have no depths and count in ticks.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "trace/load_address.h"
#include "trace/readers.h"
#include "trace/uftrace_format.h"
#include "trace/uftrace_index.h"
#include "trace/uftrace_records.h"

enum { RECORDS_AT_ONCE = 4096, SAMPLED_ADDRESSES = 256, MAX_SEARCHED_FRAMES = 4096 };

struct uftrace {
	struct trace base;
	struct uftrace_index index;
	bool is_rftrace;
	double ns_per_tick;
};

struct frame_seen {
	uint64_t address;
	uint32_t depth;
	uint32_t name;
};

struct walk {
	struct trace_thread thread;
	/* The file is opened for each read, since a trace can have more threads than we
	 * descriptors. */
	off_t offset;
	struct uftrace_scope scope;
	VEC(struct frame_seen) frames;
};

static int open_data(const struct uftrace *uftrace, uint32_t tid)
{
	char name[32];

	snprintf(name, sizeof(name), "%u.dat", tid);
	return open_regular_in_root(uftrace->index.directory_fd, name);
}

static size_t read_first_records(const struct uftrace *uftrace, uint32_t tid,
				 struct uftrace_record *records, size_t most)
{
	int fd CLEANUP(close) = open_data(uftrace, tid);
	ssize_t size = MAX(pread(fd, records, most * sizeof(*records), 0), 0);

	return (size_t)size / sizeof(*records);
}

static int read_info(struct uftrace *uftrace, struct error *err)
{
	int fd CLEANUP(close) = open_regular_in_root(uftrace->index.directory_fd, "info");
	const char *path = uftrace->base.path;
	struct uftrace_header header;
	char text[8192] = "\n";

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.magic, UFTRACE_MAGIC, sizeof(header.magic)) != 0)
		return fail_with(
			err,
			"name a recording of rust_perf, or the directory that uftrace or rftrace wrote",
			"cannot read %s: it is a directory, and has no uftrace info file", path);
	if (header.byte_order != UFTRACE_LITTLE_ENDIAN || header.version < UFTRACE_VERSION - 1 ||
	    header.version > UFTRACE_VERSION)
		return fail_with(
			err, "view it with the uftrace that wrote it",
			"cannot read %s: only little-endian data of versions 3 and 4 is known",
			path);
	uftrace->index.has_relative_symbols = header.features & FEATURE_RELATIVE_SYMBOLS;

	char *command = pread(fd, text + 1, sizeof(text) - 2, header.size) > 0
				? strstr(text, "\ncmdline:")
				: NULL;

	if (command) {
		command += strlen("\ncmdline:");
		command[strcspn(command, "\r\n")] = '\0';
		trace_add_fact(&uftrace->base, "command", command);
	}
	uftrace->is_rftrace =
		!(header.features & FEATURE_MAX_STACK) && !(header.info_parts & INFO_EXECUTABLE);
	return 0;
}

static uint64_t time_of(const struct uftrace *uftrace, uint64_t time)
{
	return uftrace->ns_per_tick > 0
		       ? (uint64_t)MIN((long double)time * uftrace->ns_per_tick, 0x1p63)
		       : time;
}

/* Finds each thread's first time, and gathers some of the addresses. */
static size_t survey_threads(struct uftrace *uftrace, uint64_t *addresses)
{
	struct uftrace_record *records CLEANUP(free) = allocate(RECORDS_AT_ONCE, sizeof(*records));
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (thread, uftrace->base.threads) {
		int fd CLEANUP(close) = open_data(uftrace, thread->tid);
		size_t count =
			read_first_records(uftrace, thread->tid, records,
					   seen.count < SAMPLED_ADDRESSES ? RECORDS_AT_ONCE : 1);

		uftrace->base.progress.total += (uint64_t)MAX(lseek(fd, 0, SEEK_END), 0);
		thread->first_ns = count ? time_of(uftrace, records->time) : 0;
		for (size_t i = 0; i < count && seen.count < SAMPLED_ADDRESSES; i++) {
			/* What follows a payload does not lie in step. */
			if (records[i].has_payload)
				count = i + 1;
			if (records[i].kind != UFTRACE_ENTRY ||
			    int_map_get(&seen, records[i].address))
				continue;
			addresses[seen.count] = records[i].address;
			*int_map_place(&seen, records[i].address) = true;
		}
	}
	return seen.count;
}

static int read_executable(struct uftrace *uftrace, const uint64_t *addresses, size_t count,
			   struct error *err)
{
	const struct trace_options *options = &uftrace->base.options;
	struct uftrace_index *index = &uftrace->index;
	int fd = open_regular(options->executable);

	if (fd < 0)
		return fail_with(err, "give --exe the program that was traced",
				 "cannot open %s: %s", options->executable, strerror(errno));

	struct elf_file *file CLEANUP(elf_file_free) = elf_file_open(fd, options->executable, err);

	if (!file)
		return -1;
	symbol_table_read(&index->given_symbols, file, options->executable, -1);
	if (index->given_symbols.count == 0)
		return fail_with(err, "give --exe a build that is not stripped",
				 "%s has no symbols", options->executable);
	if (!options->has_load_address &&
	    !infer_load_address(file, &index->given_symbols, addresses, count,
				&index->load_address))
		return fail_with(
			err,
			"check that it is the very build that was traced, or give --load-address",
			"the addresses in %s do not fit %s", uftrace->base.path,
			options->executable);

	char *text CLEANUP(free) = format_string("0x%" PRIx64, index->load_address);

	trace_add_fact(&uftrace->base, "load_address", text);
	return 0;
}

static int open_directory(struct trace *trace, int fd, struct error *err)
{
	struct uftrace *uftrace = (struct uftrace *)trace;
	const struct trace_options *options = &trace->options;
	uint64_t addresses[SAMPLED_ADDRESSES];

	uftrace->index = (struct uftrace_index){
		.trace = trace, .directory_fd = fd, .load_address = options->load_address};
	if (read_info(uftrace, err) != 0 || uftrace_index_read(&uftrace->index, err) != 0)
		return -1;
	if (options->ticks_per_second > 0)
		uftrace->ns_per_tick = 1e9 / options->ticks_per_second;
	trace->counts_ticks = uftrace->is_rftrace && options->ticks_per_second == 0;
	if (trace->counts_ticks)
		warn_user(options->messages,
			  "the times in %s are processor ticks; --tsc-hz turns them into time",
			  trace->path);
	if (uftrace->is_rftrace) {
		trace_add_fact(trace, "format", "rftrace");
		json_object_del(trace->facts, "command");
	}

	size_t count = survey_threads(uftrace, addresses);

	if (options->executable && read_executable(uftrace, addresses, count, err) != 0)
		return -1;
	if (options->rules->only_under.count + options->rules->not_under.count +
		    options->crates.count >
	    0)
		uftrace_index_add_all_names(&uftrace->index);
	return 0;
}

static void *open_thread(struct trace *trace, uint32_t thread)
{
	struct walk *walk = NEW(struct walk);

	walk->thread = trace->threads.items[thread];
	walk->scope.pid = walk->thread.pid;
	return walk;
}

static void close_frames(struct walk *walk, size_t keep, enum event_kind kind, uint64_t time_ns,
			 event_list *events)
{
	for (; walk->frames.count > keep; walk->frames.count--)
		event_set(VEC_PUSH(*events), kind, time_ns, 0, 0, 0);
}

static void take_entry(struct uftrace *uftrace, struct walk *walk,
		       const struct uftrace_record *record, event_list *events)
{
	uint64_t time_ns = time_of(uftrace, record->time);
	size_t keep = walk->frames.count;

	while (!uftrace->is_rftrace && keep > 0 &&
	       walk->frames.items[keep - 1].depth >= record->depth)
		keep--;
	close_frames(walk, keep, EVENT_UNWOUND, time_ns, events);
	if (walk->frames.count == MAX_CALL_DEPTH)
		return;

	uint32_t name =
		uftrace_name_of(&uftrace->index, &walk->scope, record->time, record->address);

	*VEC_PUSH(walk->frames) = (struct frame_seen){record->address, record->depth, name};
	event_set(VEC_PUSH(*events), EVENT_ENTER, time_ns, name, 0, 0);
}

/* An exit with no entry, as in the child of a fork, is passed over. */
static void take_exit(const struct uftrace *uftrace, struct walk *walk,
		      const struct uftrace_record *record, event_list *events)
{
	for (size_t i = walk->frames.count;
	     i-- > 0 && walk->frames.count - i <= MAX_SEARCHED_FRAMES;) {
		const struct frame_seen *frame = &walk->frames.items[i];

		if (uftrace->is_rftrace ? frame->address == record->address
					: frame->depth == record->depth) {
			close_frames(walk, i + 1, EVENT_UNWOUND, time_of(uftrace, record->time),
				     events);
			close_frames(walk, i, EVENT_EXIT, time_of(uftrace, record->time), events);
			return;
		}
	}
}

static void take_record(struct uftrace *uftrace, struct walk *walk,
			const struct uftrace_record *record, event_list *events)
{
	if (record->kind == UFTRACE_ENTRY) {
		take_entry(uftrace, walk, record, events);
	} else if (record->kind == UFTRACE_EXIT) {
		take_exit(uftrace, walk, record, events);
	} else if (record->kind == UFTRACE_LOST) {
		*VEC_PUSH(*events) =
			(struct event){.duration_ns = record->address, .kind = EVENT_LOST};
		warn_of_partial_input(uftrace->base.options.messages,
				      "uftrace lost %" PRIu64 " events of thread %u",
				      (uint64_t)record->address, walk->thread.tid);
	}
}

/* A filter may leave a thread with no records. */
static bool was_filtered(const struct trace *trace)
{
	static const char *const options[] = {" -F", " -N", " -C", " -L", " -T", " -t", "filter"};

	for (size_t i = 0; i < COUNT_OF(options); i++)
		if (strstr(trace_title(trace), options[i]))
			return true;
	return false;
}

/* Nothing marks the end of a thread's file, so one that is cut between two records looks valid. */
static bool has_natural_end(const struct uftrace *uftrace, const struct walk *walk)
{
	static const char *const last_calls[] = {"exit", "_exit", "_Exit", "quick_exit",
						 "pthread_exit"};

	if (walk->frames.count == 0)
		return walk->offset > 0 || was_filtered(&uftrace->base);
	for (size_t i = 0; i < COUNT_OF(last_calls); i++)
		if (strcmp(name_text(&uftrace->base.names, VEC_LAST(walk->frames)->name),
			   last_calls[i]) == 0)
			return true;
	return false;
}

static int read_events(struct trace *trace, void *state, event_list *events, struct error *err)
{
	struct uftrace *uftrace = (struct uftrace *)trace;
	struct walk *walk = state;
	uint64_t words[2 * RECORDS_AT_ONCE + UFTRACE_LONGEST_WORDS];
	int fd CLEANUP(close) = open_data(uftrace, walk->thread.tid);
	size_t size = (size_t)MAX(pread(fd, words, sizeof(words), walk->offset), 0);
	size_t count = size / sizeof(*words);
	bool is_last = size < sizeof(words);
	bool is_damaged = false;
	size_t at = 0;

	while (!is_damaged && at + UFTRACE_RECORD_WORDS <= count &&
	       (is_last || at + UFTRACE_LONGEST_WORDS <= count)) {
		struct uftrace_record record = uftrace_record_at(words + at);
		size_t length = uftrace_record_words(&uftrace->index, walk->thread.pid, words + at,
						     count - at);

		is_damaged = length == 0;
		if (!is_damaged)
			take_record(uftrace, walk, &record, events);
		at += length;
	}
	progress_add(&trace->progress, at * sizeof(*words));
	walk->offset += (off_t)(at * sizeof(*words));
	if (is_damaged || (is_last && at * sizeof(*words) < size)) {
		warn_of_partial_input(
			trace->options.messages,
			"%s/%u.dat is cut off or damaged at byte %lld; showing what comes before",
			trace->path, walk->thread.tid, (long long)walk->offset);
		json_object_set_new(trace->facts, "is_complete", json_false());
	} else if (is_last && !uftrace->is_rftrace && !has_natural_end(uftrace, walk)) {
		json_object_set_new(trace->facts, "unended_thread", json_integer(walk->thread.tid));
	}
	return !is_last && !is_damaged;
}

static void close_thread(void *state)
{
	struct walk *walk = state;

	VEC_FREE(walk->frames);
	int_map_free(&walk->scope.names);
	free(walk);
}

static void release(struct trace *trace)
{
	uftrace_index_free(&((struct uftrace *)trace)->index);
}

static const struct trace_ops ops = {"uftrace", open_thread, read_events, close_thread, release};

const struct trace_reader uftrace_reader = {NULL, sizeof(struct uftrace), &ops, open_directory};
