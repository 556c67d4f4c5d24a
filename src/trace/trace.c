#include "trace/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "elf/demangle.h"
#include "trace/readers.h"

#define RECORD_ADVICE \
	"make one with `rust_perf record`, or name a uftrace directory or a .mm_profdata file"

/* Sets `*fd` even if no reader fits. */
static const struct trace_reader *find_reader(const char *path, int *fd)
{
	static const struct trace_reader *const file_readers[] = {&recording_reader,
								  &measureme_reader};
	char start[16] = "";

	*fd = open_regular(path);
	if (*fd < 0 && errno == EISDIR) {
		*fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
		return &uftrace_reader;
	}
	for (size_t i = 0; *fd >= 0 && i < COUNT_OF(file_readers); i++)
		if (pread(*fd, start, sizeof(start) - 1, 0) > 0 &&
		    text_after(start, file_readers[i]->magic))
			return file_readers[i];
	return NULL;
}

bool is_trace(const char *path)
{
	int fd CLEANUP(close) = -1;

	return find_reader(path, &fd) != NULL;
}

static int fail_not_a_trace(const char *path, int fd, struct error *err)
{
	if (fd < 0)
		return fail_with(err, RECORD_ADVICE, "cannot open %s: %s", path,
				 why_not_regular(errno));
	return fail_with(err, RECORD_ADVICE, "cannot read %s: %s", path,
			 lseek(fd, 0, SEEK_END) == 0 ? "it is empty" : "it is not a recording");
}

struct trace *trace_open(const char *path, const struct trace_options *options, struct error *err)
{
	int fd CLEANUP(close) = -1;
	const struct trace_reader *reader = find_reader(path, &fd);

	if (!reader) {
		fail_not_a_trace(path, fd, err);
		return NULL;
	}

	struct trace *trace CLEANUP(trace_free) = allocate(1, reader->trace_size);

	*trace = (struct trace){.ops = reader->ops,
				.path = path,
				.options = *options,
				.folding.crates = options->crates,
				.facts = checked(json_object()),
				.gaps = checked(json_array())};
	if (!options->rules)
		trace->options.rules = &trace->no_rules;
	if (reader->open(trace, TAKE_FD(fd), err) != 0)
		return NULL;
	if (trace->lost_events)
		warn_of_partial_input(options->messages,
				      "%s lacks %" PRIu64 " events that were lost while recording",
				      path, trace->lost_events);
	if (json_integer_value(json_object_get(trace->facts, "lost_samples")) > 0)
		warn_of_partial_input(
			options->messages, "%s lacks %lld samples that were lost", path,
			json_integer_value(json_object_get(trace->facts, "lost_samples")));
	if (trace->gap_count)
		warn_user(
			options->messages,
			"%s has gaps, where something was not recorded; `rust_perf info` lists them",
			path);
	filter_rules_learn(trace->options.rules, &trace->names);
	if (filter_rules_check(trace->options.rules, path,
			       "`rust_perf report` lists the recorded functions", err) != 0 ||
	    crate_folding_check(&trace->folding, &trace->names, path, err) != 0)
		return NULL;
	return TAKE(trace);
}

void trace_free(struct trace *trace)
{
	progress_end(&trace->progress);
	trace->ops->release(trace);
	VEC_FOR (thread, trace->threads)
		free(thread->name);
	VEC_FREE(trace->threads);
	VEC_FREE(trace->options.rules->marks);
	VEC_FREE(trace->folding.is_kept);
	name_table_free(&trace->names);
	json_decref(trace->facts);
	json_decref(trace->gaps);
	free(trace);
}

const char *trace_title(const struct trace *trace)
{
	const char *command = json_string_value(json_object_get(trace->facts, "command"));

	return command ? command : path_basename(trace->path);
}

char *trace_filters(const struct trace *trace)
{
	const char *recorded = json_string_value(json_object_get(trace->facts, "options"));
	char *now CLEANUP(free) = filter_rules_are_empty(trace->options.rules)
					  ? NULL
					  : filter_rules_text(trace->options.rules);

	if (!recorded || strcmp(recorded, "none") == 0)
		return TAKE(now);
	return now ? format_string("%s, then %s", recorded, now) : copy_string(recorded);
}

bool trace_is_cut(const struct trace *trace)
{
	return json_is_false(json_object_get(trace->facts, "is_complete"));
}

bool trace_is_wall(const struct trace *trace)
{
	return !json_is_false(json_object_get(trace->facts, "is_wall"));
}

void warn_if_sampled(const struct trace *trace)
{
	if (trace->is_sampled)
		warn_user(
			trace->options.messages,
			"%s has samples: what shows as one call is a run of samples in that function",
			trace->path);
}

char *trace_heading(const struct trace *trace)
{
	char *filters CLEANUP(free) = trace_filters(trace);

	return format_string("%s%s%s%s%s%s", trace_title(trace), filters ? " (filtered by " : "",
			     filters ?: "", filters ? ")" : "",
			     trace->folding.crates.count ? " (other crates folded)" : "",
			     trace_is_cut(trace) ? " (cut off)" : "");
}

uint32_t trace_add_name(struct trace *trace, const char *name)
{
	char *respelt CLEANUP(free) = without_type_brackets(name);

	name = respelt ?: name;

	char *brief CLEANUP(free) =
		trace->options.shortening == SHORT_NAMES ? short_name(name) : NULL;
	char *valid CLEANUP(free) = text_valid(brief ?: name, strlen(brief ?: name));
	size_t count = trace->names.texts.count;
	bool is_full = count >= MAX_TRACE_NAMES || trace->name_bytes >> 20 >= MAX_NAME_MB;
	uint32_t number = name_table_add(&trace->names, is_full ? "(other)" : valid);

	if (number == count)
		trace->name_bytes += strlen(valid);
	return number;
}

void trace_add_fact(struct trace *trace, const char *key, const char *text)
{
	char *valid CLEANUP(free) = text_valid(text, strlen(text));

	json_object_set_new(trace->facts, key, json_string(valid));
}
